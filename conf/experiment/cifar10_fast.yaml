# @package _global_
# The settings were chosen on 5,000 held-out training images, which it now trains on too.
defaults:
  - override /optimizer: muon
  - override /scheduler: linear
  - override /model: whitened_cnn
  - override /data: cifar10
  - override /augment: crop_flip

optimizer:
  lr: 0.018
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
  val_size: 0
trainer:
  epochs: 18
