_target_: torch.optim.lr_scheduler.StepLR
step_size: 5 # epochs
gamma: 0.5
