_target_: torch.optim.lr_scheduler.StepLR
interval: epoch
step_size: 5 # intervals between two drops
gamma: 0.5 # what the rate is multiplied by
