_target_: torch.optim.lr_scheduler.OneCycleLR # rises to optimizer.lr and falls to nearly 0, in straight lines
interval: step
pct_start: 0.1 # the share of the run in which the rate rises
anneal_strategy: linear
div_factor: 10.0 # the peak over the first rate
final_div_factor: 100.0 # the first rate over the last
cycle_momentum: false
