# Pre-trains a small Llama from scratch, with Muon: 4.5M parameters with byte tokens. Set data.path to
# text or token files. A finished run can be made longer with --resume and a higher train.steps.
model:
  vocab_size: auto
  dim: 256
  layers: 6
  heads: 4
  kv_heads: 2
  mlp_dim: 704
  norm: rmsnorm
  activation: swiglu
  position: rope
  bias: false
  tie_embeddings: true
data:
  val_fraction: 0.01
  seq_len: 512
  batch_size: 32
optimizer:
  kind: muon
  lr: 3e-3
  momentum: 0.9
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip_norm: 1
schedule: {kind: wsd, warmup_steps: 50, decay_steps: 1200}
train:
  steps: 2000
  eval_every: 250
  eval_batches: 24
  checkpoint_every: 1000
