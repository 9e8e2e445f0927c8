defaults:
  - none
  - _self_

erase: 0.5
