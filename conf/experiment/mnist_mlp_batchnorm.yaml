# @package _global_
# Published test accuracy: 97.82%.
defaults:
  - mnist_mlp
  - _self_

model:
  batch_norm: true
