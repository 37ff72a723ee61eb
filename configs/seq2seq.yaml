# Fine-tunes a T5 or Flan-T5 on prompts with completions. Pass --model and --data.
task: seq2seq
data:
  seq_len: auto           # the longest record
  batch_size: auto        # the fastest micro-batch that fits
  val_fraction: auto      # a tenth, and at most 1000 records
optimizer:
  lr: 3e-4
  clip_norm: 1
schedule:
  kind: linear
  warmup_fraction: 0.05
train:
  epochs: 3
  tokens_per_step: auto   # more for more data
  max_graphs: 64          # one for each pair of lengths
  eval_at_start: true
  eval_every: auto        # at least once an epoch
  checkpoint_every: auto  # about every ten minutes, besides each new best
  keep_checkpoints: 2
