# Trains LoRA adapters for a language model on chosen and rejected answers, by DPO. Pass --model and --data.
task: preference
preference:
  beta: 0.1               # higher stays nearer to the starting model
lora:
  rank: 16                # 0 trains every weight
data:
  seq_len: auto           # the longest record
  batch_size: auto        # the fastest micro-batch that fits
  val_fraction: auto      # a tenth, and at most 1000 records
optimizer:
  lr: auto                # 5e-5 with LoRA, and 1e-6 without
  weight_decay: 0
  clip_norm: 1
schedule:
  kind: cosine
  warmup_fraction: 0.1
train:
  epochs: 1
  tokens_per_step: auto   # more for more data
  eval_at_start: true
  eval_every: auto        # at least once an epoch
  checkpoint_every: auto  # about every ten minutes, besides each new best
  keep_checkpoints: 2
