# @package _global_
defaults:
  - override /model: cnn
  - override /optimizer: sgd
  - override /data: fashion_mnist
  - override /scheduler: one_cycle
  - override /augment: flip

model:
  channels: [32, 64, 128]
  convs_per_block: [1, 2, 2]
  hidden: [256]
  dropout: 0.2
optimizer:
  lr: 0.1
  nesterov: true
  weight_decay: 5e-4
scheduler:
  pct_start: 0.2
  anneal_strategy: linear
augment:
  crop_padding: 1
loss:
  label_smoothing: 0.1
data:
  val_size: 3000
trainer:
  epochs: 16
