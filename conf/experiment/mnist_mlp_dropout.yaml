# @package _global_
# Published test accuracy: 96.71%.
defaults:
  - mnist_mlp
  - _self_

model:
  dropout: 0.5
