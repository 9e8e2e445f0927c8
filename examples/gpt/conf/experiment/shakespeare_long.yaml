# @package _global_
# A larger model, for about as long as nanoGPT's CPU recipe trains.
defaults:
  - shakespeare
  - _self_

model:
  layers: 3
  width: 128
  heads: 4
optimizer:
  lr: 0.015
  momentum: 0.85
  weight_decay: 0.1
data:
  batch_size: 32
trainer:
  max_steps: 750
  val_every_steps: 250
