# Trains LoRA adapters for a Llama, Qwen or GPT-2 on records. Pass --model and --data.
lora:
  rank: 16
data:
  format: records
  seq_len: 512
  batch_size: 1
optimizer:
  lr: 5e-4
  weight_decay: 0
  clip_norm: 1
schedule:
  kind: cosine
train:
  epochs: 5
  eval_every: 100
  checkpoint_every: 500
