seed: 0
name: repeats
resume: null
accept_code_change: false
init_from: null
trust: []
trainer:
  epochs: 2
  monitor: val/accuracy
  monitor_mode: max
  patience: null
  stop_at_loss: null
  warmup_epochs: 0
  clip_norm: null
  accumulate: 1
  ema_decay: null
  param_groups: []
  log_every_steps: 50
  full_train_loss: false
  checkpoint_minutes: 5
  test: true
  max_batches: null
  overfit: false
  detect_anomaly: false
  profile: false
data:
  batch_size: 64
  val_size: null
  test_size: null
  split_seed: 0
  folds: 5
  fold: null
  normalize: true
  _target_: plainloop.data.table.table
  path: shifts.csv
  target: jam
  group: null
  numbers: []
  categories: []
  ignore: []
  decimal: auto
metrics: {}
model:
  _target_: plainloop.models.mlp.MLP
  hidden:
  - 4
  activation: relu
  init: default
  init_std: 0.1
  dropout: 0.0
  input_dropout: 0.0
  batch_norm: false
  batch_norm_eps: 1.0e-05
  batch_norm_momentum: 0.1
  batch_norm_affine: true
  batch_norm_track_running_stats: true
optimizer:
  _target_: torch.optim.SGD
  lr: 0.02
  momentum: 0.9
  nesterov: false
  weight_decay: 0.0
loss:
  _target_: torch.nn.CrossEntropyLoss
  label_smoothing: 0.0
  weight: null
device:
  _target_: plainloop.device.Device
  name: auto
  precision: auto
  threads: null
  compile: false
  deterministic: false
scheduler:
  _target_: torch.optim.lr_scheduler.ConstantLR
  factor: 1.0
  total_iters: 0
augment:
  _target_: plainloop.data.augment.Augment
  crop_padding: 0
  flip: 0.0
  erase: 0.0
  mixup: 0.0
  cutmix: 0.0
logger:
  _target_: plainloop.runs.loggers.NoLogger
