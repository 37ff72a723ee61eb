%YAML 1.2
---
model: {<<: [&small {dim: 0_32}, {heads: +2}], bias: no, position: rope}
data:
  seq_len: &length 1e1
  path: "~/caf\u00e9 #1"
  tokenizer: |-
    a b
optimizer: {betas: [.5, '0.25'], lr: !!float 1e-3}
amp: {precision: torch.float16, loss_scale: dynamic}
train.steps: *length
device: cuda:1
...
