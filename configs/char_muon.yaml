# The quickest way to a good character-level model on a GPU: a Llama of 10.6M parameters, with Muon.
# Set data.path to a text of about 1 MB.
model:
  vocab_size: auto
  dim: 384
  layers: 6
  heads: 6
  mlp_dim: 1024
  norm: rmsnorm
  activation: swiglu
  position: rope
  bias: false
  tie_embeddings: true
  dropout: 0.1
data:
  tokenizer: char
  seq_len: 256
  batch_size: 64
optimizer:
  kind: muon
  lr: 6e-3
  momentum: 0.9
  betas: [0.9, 0.99]
  weight_decay: 1.5
  clip_norm: 1
schedule: {kind: wsd, warmup_steps: 20, decay_steps: 330}
train:
  steps: 550
