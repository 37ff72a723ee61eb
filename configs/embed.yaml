# Fine-tunes an embedding model on texts with their positives. Pass --model and --data.
task: embed
data:
  seq_len: auto           # the longest record
  batch_size: 32          # a step's records are each other's negatives; train.grad_accum adds more
  val_fraction: auto      # a tenth, and at most 1000 records
optimizer:
  lr: 2e-5
  clip_norm: 1
schedule:
  kind: linear
  warmup_fraction: 0.1
train:
  epochs: 1
  eval_at_start: true
  eval_every: auto        # at least once an epoch
  checkpoint_every: auto  # about every ten minutes, besides each new best
  keep_checkpoints: 2
