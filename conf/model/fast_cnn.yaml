_target_: plainloop.models.fast_cnn.FastCNN
channels: [16, 32] # of the strided 6x6 convolution, and of the 3x3 one
hidden: [128] # widths of the hidden layers
