defaults:
  - auto
  - _self_

name: cuda
