# @package _global_
# 99% in one epoch. The settings were chosen on 10,000 held-out training images, which it now trains on too.
defaults:
  - override /model: fast_cnn
  - override /optimizer: adam
  - override /data: mnist
  - override /scheduler: one_cycle

optimizer:
  lr: 0.02
  betas: [0.7, 0.9]
scheduler:
  pct_start: 0.2
  anneal_strategy: linear
loss:
  label_smoothing: 0.3
data:
  val_size: 0
trainer:
  epochs: 1
