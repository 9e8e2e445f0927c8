defaults:
  - none
  - _self_

flip: 0.5
