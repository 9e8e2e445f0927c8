# @package _global_
# The settings were chosen with narrower networks on 5,000 held-out training images, which it now trains on too.
defaults:
  - override /optimizer: muon
  - override /scheduler: linear
  - override /model: whitened_cnn
  - override /data: cifar10
  - override /augment: crop_flip

model:
  width: 48
optimizer:
  lr: 0.018
  momentum: 0.6
  weight_decay: 0.3
scheduler:
  pct_start: 0.02
  anneal_strategy: cos # weight decay shrinks the weights as the rate falls, so a straight line ends too steeply
augment:
  crop_padding: 2
  reflect: true # black edges would have more contrast than anything in a photo
loss:
  label_smoothing: 0.2
data:
  batch_size: 250
  val_size: 0
trainer:
  epochs: 9
  param_groups:
    - {match: "*.norm.*", weight_decay: 0}
