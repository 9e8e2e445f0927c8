_target_: plainloop.models.whitened_cnn.WhitenedCNN
width: 32 # channels of the first block; the other two have 3 and 4 times as many
