# Fine-tunes every weight of a Llama, Qwen or GPT-2 on records. Pass --model and --data.
data:
  format: records
  seq_len: auto           # the longest record
  batch_size: auto        # the fastest micro-batch that fits
  val_fraction: auto      # a tenth, and less of over 900 records
optimizer:
  lr: auto                # 5e-5, and up to twice that for large steps
  weight_decay: 0
  clip_norm: 1
schedule:
  kind: cosine
  warmup_fraction: 0.05
train:
  epochs: 3
  tokens_per_step: auto   # more for more data, and fewer for under 3 epochs
  eval_at_start: true
  eval_every: auto        # at least once an epoch
  checkpoint_every: auto  # about every ten minutes, besides each new best
  keep_checkpoints: 2
