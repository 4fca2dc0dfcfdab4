# What a launcher is given. Each job runs birdnd again, with the same arguments and its number.
defaults:
  - _self_
  - override hydra/job_logging: disabled

job: 0

hydra:
  output_subdir: null
  sweep:
    dir: ${oc.env:BIRDND_LOGS}
