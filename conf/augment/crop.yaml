defaults:
  - none
  - _self_

crop_padding: 2
