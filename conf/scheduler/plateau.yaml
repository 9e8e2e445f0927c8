_target_: torch.optim.lr_scheduler.ReduceLROnPlateau # watches trainer.monitor
factor: 0.5 # what the rate is multiplied by
patience: 2 # epochs without a new best before it drops
