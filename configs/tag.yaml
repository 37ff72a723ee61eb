# Fine-tunes an encoder to tag words, as with named entities. Pass --model and --data.
task: tag
data:
  seq_len: auto           # the longest record
  batch_size: auto        # the fastest micro-batch that fits
  val_fraction: auto      # a tenth, and at most 1000 records
optimizer:
  lr: 5e-5
  clip_norm: 1
schedule:
  kind: linear
  warmup_fraction: 0.05
train:
  epochs: 3
  tokens_per_step: auto   # more for more data
  eval_at_start: true
  eval_every: auto        # at least once an epoch
  checkpoint_every: auto  # about every ten minutes, besides each new best
  keep_checkpoints: 2
