# @package _global_
# The reference detectors at several values of Lsoft's beta. It is meant for `train detector`.
defaults:
  - reference_lsoft
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      detector.loss.beta: 0.3,0.5,0.7,0.9
