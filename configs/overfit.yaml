# A bidirectional encoder with no positions memorizes one random batch. A loss that does not fall
# here means that something is broken.
model:
  causal: false
  position: none
data:
  synthetic: fixed_batch
  val_fraction: 0
