# @package _global_
# Stop at the operation whose gradient is first NaN, with its traceback.
defaults:
  - override /logger: none

trainer:
  epochs: 1
  detect_anomaly: true
  test: false
