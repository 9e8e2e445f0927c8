# @package _global_
defaults:
  - override /model: mlp
  - override /optimizer: sgd

search:
  trials: 40
  prune: true # stop a trial that is not in the best third after 1, 3, 9, ... epochs
  sampler_seed: 0
  finalists: 3 # the best trials run again, on fresh seeds
  final_seeds: 3
  space: # any override's key: a list of choices, or low and high with log or step
    optimizer.lr: {low: 0.001, high: 0.3, log: true}
    optimizer.weight_decay: {low: 1.0e-6, high: 0.01, log: true}
    model.hidden: [[128], [256, 128], [512, 256]]
    model.dropout: {low: 0.0, high: 0.4}
    model.batch_norm: [false, true]
