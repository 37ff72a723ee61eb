# Fine-tunes a BERT or a language model on texts with labels. Pass --model and --data.
task: classify
data:
  seq_len: 512
  batch_size: 16
optimizer:
  lr: 5e-5
  clip_norm: 1
schedule:
  kind: linear
train:
  epochs: 3
  eval_every: 200
  checkpoint_every: 1000
  keep_checkpoints: 2
