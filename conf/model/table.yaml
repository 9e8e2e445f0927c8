# @package _global_
# What data=table trains unless you choose another model. An optimizer or scheduler that you choose replaces the recipe's.
defaults:
  - override /optimizer: table_muon
  - override /scheduler: linear

model:
  _target_: plainloop.models.table.TableNet
  members: 4 # networks that are trained side by side, and averaged
  hidden: [64, 64] # widths of each one's hidden layers
  embedding_size: 4 # values that each number becomes; fewer beyond 125 numeric columns
  noise: 0.2 # the deviation of the noise on the first member's inputs, and 8 times the last's; more ignores more columns
  dropout: 0.0 # after each hidden layer
  max_columns: null # read only the most telling; null is as many as there are training rows, from 100 to 1,000
trainer:
  epochs: auto # the number of steps follows the data's size
