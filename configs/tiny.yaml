# A 4-layer causal Transformer of 4.2M parameters, on synthetic data unless data.path is set.
# These values are also the defaults, so a config of your own states only what differs.
seed: 0
device: auto              # auto | cpu | cuda | cuda:N
task: auto                # from the model and the records | lm | classify | regress | seq2seq
model:
  vocab_size: 2000        # auto: from the tokenizer or the data
  dim: 256
  layers: 4
  heads: 4
  kv_heads: auto          # fewer than heads: grouped-query attention
  head_dim: auto          # dim / heads
  mlp_dim: auto           # 4 * dim
  norm: layernorm         # | rmsnorm
  norm_eps: 1e-5
  qk_norm: false          # an RMSNorm over each head of Q and K, as in Qwen3
  activation: gelu        # | gelu_tanh | relu | swiglu | geglu | geglu_erf
  position: learned       # | rope | none
  rope_base: 10000
  rope_scaling: none      # | linear | llama3
  rope_factor: 1          # linear, llama3
  rope_low_freq_factor: 1       # llama3
  rope_high_freq_factor: 4      # llama3
  rope_original_length: 8192    # llama3
  max_seq_len: auto       # data.seq_len
  causal: true
  bias: true
  qkv_bias: false         # a bias on Q, K and V even without bias, as in Qwen2
  tie_embeddings: false
  dropout: auto           # the rates of the model that the run starts from, or else 0
  init_from: null         # a checkpoint, a folder of transformers or peft, or a Hub id: weights and shape
  base: null              # where the model is that init_from's adapters are for
  frozen_dtype: auto      # the compute type | int8 | nf4: the frozen linear weights
lora:
  rank: 0                 # 0: off
  alpha: auto             # 2 * rank
  dropout: 0.0
  targets: all            # the blocks' linear layers | a list such as [q, v]
  tokens: auto            # ids whose rows are trained too; auto: those that the model never learned
data:
  path: null              # a file of text, records or tokens, a folder or a glob; null: synthetic
  format: auto            # records if every file is .jsonl, .json, .csv or .tsv | text | records | bytes
  fields: {}              # records: ours and theirs, such as {prompt: question, completion: answer}
  columns: []             # records: the names of a table's columns, if it has no header
  ignore_fields: []       # records: fields that are treated as absent
  layout: auto            # records: chat | plain; auto: chat if the model has a chat template
  special_tokens: text    # records: what a special token's name is in a message; text | parse
  template_options: {}    # records: such as {enable_thinking: false}
  record_kind: auto       # the run notes here what its records were
  train_on: answers       # records | all
  date: auto              # records: the day that a chat template writes; auto: today
  packing: true           # records; false: one record a row, padded
  synthetic: markov       # | fixed_batch
  val_path: null
  val_fraction: 0.1       # the share of path that is held out, when val_path is null; 0: no validation | auto
  split: hash             # records: hash holds out a sample, and tail the last ones
  tokenizer: auto         # that of init_from, else byte | byte | char | a tokenizer.json
  seq_len: 128            # | auto: the longest record
  batch_size: 32          # the micro-batch | auto: the fastest that fits
  shuffle: true
  span_epochs: false      # records; true fills an epoch's last step from the next epoch
preference:
  beta: 0.1               # for that task: higher stays nearer to the starting model
optimizer:
  kind: adamw             # | muon | sgd
  state: fp32             # | compact: half the memory
  lr: 3e-4
  betas: [0.9, 0.999]     # adamw, and what muon leaves to it
  eps: 1e-8               # the same
  momentum: auto          # 0.95 for muon, 0.9 for sgd
  nesterov: auto          # true for muon, false for sgd
  weight_decay: 0.01
  decay: matrices         # | all
  clip_norm: 0            # 0: off
schedule:
  kind: constant          # | cosine | linear | wsd
  warmup_steps: 0
  warmup_fraction: 0      # of the run, in place of warmup_steps
  decay_steps: auto       # wsd: a fifth of train.steps
  min_lr: 0
amp:
  precision: auto         # bf16 where the device has it, else fp16 on a GPU and fp32 on a CPU | fp32 | tf32 | fp16 | bf16 | fp8
  opt_level: O1           # O0: fp32 | O2: half residual stream | O3: half weights too
  fp8_head: true          # fp8; false keeps the head in bf16
  fp8_small_layers: false # fp8; true also rounds layers that are too small to gain
  loss_scale: auto        # dynamic for fp16, none otherwise | dynamic | a number
kernels:
  norm: fused             # | reference
  adam: fused
  attention: fused
  matmul: fused
  graph: true
parallel:                 # under mpirun or srun
  shard_optimizer: false
  gradient_dtype: fp32    # | bf16
  bucket_kib: 32768
train:
  steps: 60
  epochs: null            # passes over the data, in place of steps
  tokens_per_step: auto   # in place of grad_accum; auto: from the data, if batch_size is auto
  grad_accum: 1
  recompute: auto         # as many blocks as it takes to fit | true | false
  freeze: []              # names or prefixes, such as [tokens, blocks.0]
  max_graphs: 16          # one is kept for each shape of batch
  eval_every: 0           # 0: at the end only | auto: at least once an epoch
  eval_at_start: false    # true also validates before the first step
  eval_batches: 0         # 0: all the validation data
  best_metric: loss       # or a metric of the task, such as accuracy
  patience: 0             # stop after so many validations with no new best; 0: never
  sample_prompts: []      # continued at each validation
  checkpoint_every: 0     # 0: at the end only | auto: about every ten minutes
  keep_checkpoints: 5     # and the best; 0: all
  checkpoints: true       # false: none at all, for a run that is only timed
  out_dir: auto           # a new folder under runs/
  deterministic: false
  chosen: []              # a run writes here which of seq_len and batch_size were auto
  from_program: []        # a run writes here what a program of your own brought
