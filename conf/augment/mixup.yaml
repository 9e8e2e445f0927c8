defaults:
  - none
  - _self_

mixup: 0.2
