_target_: plainloop.models.mlp.MLP
hidden: [256, 128] # widths of the hidden layers; [] gives softmax regression
activation: relu # relu, leaky_relu, gelu, silu, elu, tanh or sigmoid
init: default # default (torch's), normal, xavier or kaiming; all but default zero the biases
init_std: 0.1 # for init=normal
dropout: 0.0 # after each hidden layer
input_dropout: 0.0 # before the first layer
batch_norm: false # BatchNorm1d before each activation; the next four keys are its own settings
batch_norm_eps: 1e-5
batch_norm_momentum: 0.1
batch_norm_affine: true
batch_norm_track_running_stats: true
