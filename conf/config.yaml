defaults:
  - _self_
  - loop: default
  - optimizer: sgd
  - scheduler: none
  - model: mlp # an option can choose for the groups above it, as model=table and data=table do
  - loss: cross_entropy
  - device: auto
  - data: digits
  - augment: none
  - logger: wandb
  - experiment: null
  - search: null
  - debug: null
  - override hydra/sweeper: plainloop
  - override hydra/launcher: pool
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0 # weights, batch order, dropout and augmentation; the split has data.split_seed
name: null # run in outputs/<name>; the same command then continues it
resume: null # on the command line: a run folder to continue
accept_code_change: false # continue a run although its training code was edited
init_from: null # a run folder whose best weights start this new run
init_layers: null # take only these layers from it, such as [encoder]; {backbone: encoder} renames one
trust: [] # _target_ names that a stored run may use, beyond those in your configs

trainer:
  epochs: 20 # passes over the training split; auto takes a number of steps that follows its size, in 20 epochs
  max_steps: null # train for this many optimizer steps, in place of trainer.epochs
  val_every_steps: null # validate after this many steps, not after each pass; each such stretch counts as an epoch
  monitor: auto # picks the best epoch; auto is val/accuracy, or val/mae for regression; null keeps the last
  monitor_mode: auto # min or max; auto knows the built-in metrics
  patience: null # stop after this many epochs without a new best
  stop_at_loss: null # stop once an epoch's train/loss is this low
  warmup_epochs: 0 # raise the learning rate linearly over this many passes; may be a fraction
  clip_norm: null # largest gradient norm
  accumulate: 1 # minibatches per optimizer step
  ema_decay: null # validate and keep a moving average of the weights, such as 0.999
  param_groups: [] # such as [{match: "*.bias", weight_decay: 0}]; the first match wins
  log_every_steps: 50 # optimizer steps between two batch/ rows
  full_train_loss: false # also score the whole training set in eval mode, each epoch
  checkpoint_minutes: 5 # save inside an epoch that lasts longer than this
  test: true # score the test split once, with the best weights
  max_batches: null # use only this many batches of each split
  overfit: false # validate on the training samples
  detect_anomaly: false # stop at the first NaN gradient; set by debug=anomaly
  profile: false # profile the loop; set by debug=profiler

data: # what every source shares; conf/data/ adds the source's own keys
  batch_size: 32 # samples in a minibatch, over all ranks
  train_size: null # train on a stratified part of the training split: a count, or a fraction up to 1
  val_size: null # a count or a fraction; null is the source's own split, or else 0.15
  test_size: null # a count or a fraction; null is the source's own split, or else 0.2
  split_seed: 0 # the split's own seed
  folds: 5 # the number of folds, once data.fold is set
  fold: null # which of the folds is held out as the test split, from 0
  normalize: true # mean 0 and deviation 1 on the training split; false only scales pixels to [0, 1]

scheduler: # what every scheduler shares
  interval: auto # move each step or each epoch; auto is step if it is given the run's length, and for torch's two cycles

metrics: {} # more validation metrics: NAME: {_target_: a function of (predictions, targets)}

hydra:
  output_subdir: null # the run writes .hydra/ itself, once it holds the folder's lock
  run:
    dir: outputs/${folder_name:${name}}
  sweep:
    dir: outputs/${folder_name:${name}}
    subdir: ${job_name:${hydra.overrides.task}}
