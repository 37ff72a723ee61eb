# Fine-tunes every weight of a Llama, Qwen or GPT-2 on records. Pass --model and --data.
data:
  format: records
  seq_len: 1024
  batch_size: 1
optimizer:
  lr: 5e-5
  weight_decay: 0
  clip_norm: 1
schedule:
  kind: cosine
train:
  epochs: 3
  eval_every: 100
  checkpoint_every: 500
  keep_checkpoints: 2
