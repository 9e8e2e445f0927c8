# @package _global_
# A sound model drives the loss on a single batch to zero.
defaults:
  - override /logger: none

trainer:
  epochs: 100
  max_batches: 1
  overfit: true
  test: false
