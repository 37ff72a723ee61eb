# A small Llama: RMSNorm, RoPE, SwiGLU and grouped-query attention. 22M parameters with byte tokens.
model:
  vocab_size: auto
  dim: 512
  layers: 8
  heads: 8
  kv_heads: 2
  mlp_dim: 1344
  norm: rmsnorm
  activation: swiglu
  position: rope
  bias: false
  tie_embeddings: true
data:
  seq_len: 256
  batch_size: 16
optimizer:
  lr: 6e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip_norm: 1
schedule: {kind: cosine, warmup_steps: 100, min_lr: 6e-5}
train:
  steps: 2000
  eval_every: 250
  eval_batches: 50
  checkpoint_every: 1000
