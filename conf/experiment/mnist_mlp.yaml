# @package _global_
# The MLP of Sebastian Raschka's deeplearning-models notebooks. Published test accuracy: 97.54%.
defaults:
  - override /model: mlp
  - override /optimizer: sgd
  - override /data: mnist

model:
  hidden: [128, 256]
  init: normal
  init_std: 0.1
optimizer:
  lr: 0.1
  momentum: 0.0
data:
  batch_size: 64
  val_size: 0
  normalize: false
trainer:
  epochs: 10
