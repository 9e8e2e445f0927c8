# @package _global_
# One training and one validation batch: does it run at all?
defaults:
  - override /logger: none

trainer:
  epochs: 1
  max_batches: 1
  test: false
