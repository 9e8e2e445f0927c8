defaults:
  - auto
  - _self_

name: mps
