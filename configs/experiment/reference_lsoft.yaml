# @package _global_
# The reference recipe: three outlier-exposure detectors, each a CNN of its own, trained with Lsoft.
defaults:
  - override /detector: oe
  - override /loss@detector.loss: lsoft

split:
  groups: 3

detector:
  trunk: own

# Each detector gets its most accurate cutoff, and checks the calls of its own group.
tune:
  objective: accuracy

gate:
  rule: routed
