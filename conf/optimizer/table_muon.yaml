# Muon as model=table uses it.
defaults:
  - muon
  - _self_

lr: 0.02
momentum: 0.95
weight_decay: 0.1
