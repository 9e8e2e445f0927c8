defaults:
  - none
  - _self_

cutmix: 1.0
