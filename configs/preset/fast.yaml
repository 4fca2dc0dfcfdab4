# @package _global_
# Prediction costs one network.
tune:
  ensemble: false
