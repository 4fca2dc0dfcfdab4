# @package _global_
# The reference detectors at several values of Lq's q. It is meant for `train detector`.
defaults:
  - reference_lq
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      detector.loss.q: 0.1,0.3,0.5,0.7
