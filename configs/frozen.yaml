# Defaults that differ on a frozen backbone. docs/configuration.md lists them.
augment:
  mix: 0.5
  denoise: 0
  snr_db: [-5, 20]
  faint_db: 0
  low_pass: 0
  shift_bands: 0
  stretch: 0

train:
  batch_size: 128
  crop: 1
  pieces: 1
