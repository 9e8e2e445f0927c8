seed: 0
name: images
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
  batch_size: 32
  val_size: null
  test_size: null
  split_seed: 0
  folds: 5
  fold: null
  normalize: true
  _target_: plainloop.data.images.images
  path: photos
  size: 8
  channels: 3
  group: null
metrics: {}
model:
  _target_: plainloop.models.cnn.CNN
  channels:
  - 2
  convs_per_block: 1
  hidden: []
  dropout: 0.0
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
  name: cpu
  precision: auto
  threads: 1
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
