# GPT-2's 124M parameters at 32 x 1024. Set data.path to token files, or to text together with
# data.tokenizer. GPT-2's own batch of half a million tokens is train.grad_accum=16.
model:
  vocab_size: 50304
  dim: 768
  layers: 12
  heads: 12
  activation: gelu_tanh
  tie_embeddings: true
data:
  val_fraction: 0.01
  seq_len: 1024
  batch_size: 32
optimizer:
  lr: 6e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip_norm: 1
schedule: {kind: cosine, warmup_steps: 700, min_lr: 6e-5}
train:
  steps: 20000
  eval_every: 1000
  eval_batches: 20
  checkpoint_every: 1000
