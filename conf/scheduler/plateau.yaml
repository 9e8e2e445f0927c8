_target_: torch.optim.lr_scheduler.ReduceLROnPlateau # watches trainer.monitor
factor: 0.5
patience: 2 # epochs
