# @package _global_
defaults:
  - override /loop: writing
  - override /optimizer: muon
  - override /scheduler: linear
  - override /model: gpt
  - override /data: text

optimizer:
  lr: 0.035
  momentum: 0.75
  weight_decay: 0.0
loss:
  class_dim: -1
data:
  batch_size: 24
trainer:
  max_steps: 160
  val_every_steps: 1000
  monitor: val/loss
metrics:
  perplexity:
    _target_: language.perplexity
