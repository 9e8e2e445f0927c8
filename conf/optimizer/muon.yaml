_target_: plainloop.muon.Muon # Muon on hidden matrices and convolution kernels, AdamW on the rest
lr: 0.003 # for both
momentum: 0.85 # Muon's
betas: [0.9, 0.99] # AdamW's
eps: 1e-8
weight_decay: 0.1
