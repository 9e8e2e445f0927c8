# @package _global_
defaults:
  - override /loop: gan
  - override /model: generator
  - override /optimizer: adam
  - override /loss: none

optimizer:
  lr: 0.001
  betas: [0.5, 0.999]
data:
  normalize: false
trainer:
  epochs: 100
  monitor: val/distance
  monitor_mode: min
