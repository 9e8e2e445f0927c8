defaults:
  - none
  - _self_

crop_padding: 4
flip: 0.5
