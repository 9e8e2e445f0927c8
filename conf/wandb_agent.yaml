# A sweep that W&B's server runs: `wandb sweep conf/wandb_agent.yaml`, then the `wandb agent` line that it prints.
# Each parameter reaches Hydra as KEY=VALUE. W&B reserves the names of the run's config for its own copy of
# these values, so choose a group's option (optimizer=adam) under `command`, not as a parameter.
method: bayes
metric:
  name: val/accuracy
  goal: maximize
parameters:
  optimizer.lr:
    distribution: log_uniform_values
    min: 0.001
    max: 0.1
  model.dropout:
    values: [0.0, 0.1, 0.3]
command: ["${env}", "${interpreter}", "-m", "src.train", "${args_no_hyphens}"]
