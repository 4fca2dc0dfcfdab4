# What Hydra composes: only what the user gives. defaults.yaml lies under that, and what an
# experiment has recorded comes between the two.
defaults:
  - _self_
  - backbone: null
  - loss: null
  - augment: null
  - detector: null
  - teacher: null
  - preset: null
  - backbone@classifier.backbone: null
  - loss@classifier.loss: null
  - augment@classifier.augment: null
  - backbone@detector.backbone: null
  - loss@detector.loss: null
  - augment@detector.augment: null
  - override hydra/job_logging: disabled

hydra:
  output_subdir: null
