# @package _global_
# What `birdnd demo` runs with.
out: outputs/demo
cache: ${out}/cache

data:
  root: ${out}/corpus
  noise: ${out}/corpus/noise

backbone:
  pretrained: false

mel:
  bands: 64

split:
  fold: 0

train:
  steps: 300

detector:
  train:
    steps: 60
