# Fine-tunes a BERT or a language model to give texts a score. Pass --model and --data.
task: regress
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
