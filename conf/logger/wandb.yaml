_target_: plainloop.runs.loggers.WandbLogger
mode: auto # online if you are logged in, else offline; or online, offline, disabled
project: ${oc.env:WANDB_PROJECT,plainloop}
entity: null
group: null # null is the sweep's name in a sweep
tags: []
upload: [] # any of samples, weights, code
