# Fine-tunes a T5 or Flan-T5 on prompts with completions. Pass --model and --data.
task: seq2seq
data:
  seq_len: 512
  batch_size: 8
optimizer:
  lr: 3e-4
  clip_norm: 1
schedule:
  kind: linear
train:
  epochs: 3
  max_graphs: 64          # one for each pair of lengths
  eval_every: 200
  checkpoint_every: 1000
  keep_checkpoints: 2
