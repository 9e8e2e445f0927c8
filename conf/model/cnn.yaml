_target_: plainloop.models.cnn.CNN
channels: [32, 64] # a block each: 3x3 convolution, batch norm, ReLU, max-pool
convs_per_block: 1 # or a number for each block
hidden: [128] # widths of the hidden layers
dropout: 0.0 # after each hidden layer
