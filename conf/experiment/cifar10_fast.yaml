# @package _global_
defaults:
  - override /optimizer: muon
  - override /scheduler: linear
  - override /model: whitened_cnn
  - override /data: cifar10
  - override /augment: crop_flip

optimizer:
  lr: 0.015
  momentum: 0.7
  weight_decay: 0.3
scheduler:
  pct_start: 0.05
augment:
  crop_padding: 2
loss:
  label_smoothing: 0.2
data:
  batch_size: 250
  val_size: 5000
trainer:
  epochs: 10
