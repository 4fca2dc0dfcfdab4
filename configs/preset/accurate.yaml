# @package _global_
# The folds' networks vote too, and prediction costs one network more for each.
tune:
  ensemble: true
