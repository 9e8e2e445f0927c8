_target_: torch.optim.RMSprop
lr: 0.001
alpha: 0.99
eps: 1e-8
momentum: 0.0
weight_decay: 0.0
