# nanoGPT's character-level recipe for a CPU: 0.8M parameters. Set data.path to a text.
model:
  vocab_size: auto
  dim: 128
  layers: 4
  heads: 4
  bias: false
  tie_embeddings: true
data:
  tokenizer: char
  seq_len: 64
  batch_size: 12
optimizer:
  lr: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip_norm: 1
schedule: {kind: cosine, warmup_steps: 100, min_lr: 1e-4}
train:
  steps: 2000
  eval_every: 250
  checkpoint_every: 1000
