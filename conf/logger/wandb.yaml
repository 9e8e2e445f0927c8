_target_: plainloop.runs.loggers.WandbLogger
mode: auto # online if you are logged in, else offline; or online, offline, disabled
project: ${oc.env:WANDB_PROJECT,plainloop} # the W&B project
entity: null # the W&B user or team; null is your default
group: ${oc.env:WANDB_RUN_GROUP,null} # null is the sweep's name in a sweep
tags: [] # the W&B run's tags
upload: [] # any of samples, weights, code
