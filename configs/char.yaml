# nanoGPT's character-level recipe for a GPU: 10.7M parameters. Set data.path to a text.
model:
  vocab_size: auto
  dim: 384
  layers: 6
  heads: 6
  bias: false
  tie_embeddings: true
  dropout: 0.2
data:
  tokenizer: char
  seq_len: 256
  batch_size: 64
optimizer:
  lr: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip_norm: 1
schedule: {kind: cosine, warmup_steps: 100, min_lr: 1e-4}
train:
  steps: 5000
  eval_every: 250
  checkpoint_every: 1000
