# @package _global_
# About 94% in minutes. The settings were chosen on 8,000 held-out training images, which it now trains on too.
defaults:
  - override /optimizer: muon
  - override /scheduler: linear
  - override /model: whitened_cnn
  - override /data: fashion_mnist
  - override /augment: crop_flip

optimizer:
  lr: 0.016
  momentum: 0.7
  weight_decay: 0.2
scheduler:
  pct_start: 0.05
  anneal_strategy: cos
augment:
  crop_padding: 1
loss:
  label_smoothing: 0.2
data:
  batch_size: 200
  val_size: 0
trainer:
  epochs: 8
  param_groups:
    - {match: "*.norm.*", weight_decay: 0}
