# BERT-base's shape at 8 x 128, on one random batch: a workload for `compare`, not BERT's objective.
model:
  vocab_size: 30528
  dim: 768
  layers: 12
  heads: 12
  causal: false
  tie_embeddings: true
data:
  synthetic: fixed_batch
  val_fraction: 0
  batch_size: 8
optimizer:
  lr: 1e-4
  clip_norm: 1
