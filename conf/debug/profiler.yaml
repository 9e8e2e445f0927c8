# @package _global_
# Print the slowest operations and write trace.json, for Perfetto.
defaults:
  - override /logger: none

trainer:
  epochs: 1
  max_batches: 20
  profile: true
  test: false
