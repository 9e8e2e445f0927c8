_target_: torch.optim.lr_scheduler.OneCycleLR # peaks at optimizer.lr
interval: step
pct_start: 0.3 # the share of the run in which the rate rises
anneal_strategy: cos
div_factor: 25.0
final_div_factor: 1e4
cycle_momentum: false # true replaces the optimizer's momentum with a cycle of its own
