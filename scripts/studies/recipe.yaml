# Both studies train with these, whatever the defaults are.
seed: 0
split: {folds: 3, fold: 0, by: recording, strangers: 0, groups: 3, seed: 0, faint_db: 0}
mel:
  sample_rate: 32000
  fft_size: 1024
  hop_size: 625
  bands: 128
  min_hz: 100
  max_hz: 15000
  window_frames: 256
  whiten: false
backbone: {name: mobilenetv4_conv_small.e2400_r224_in1k, pretrained: true}
train:
  steps: 1000
  batch_size: 24
  crop: 0.5
  pieces: 1
  mask_secondary: false
  lr: 6.0e-4
  weight_decay: 0.01
  ce_share: 0.3
  balance: 0.5
  nocall_share: 0.08
augment:
  mix: 0.75
  gain_db: 10
  background: 0.5
  denoise: 0
  other_background: 0
  coloured_noise: 0.5
  snr_db: [0, 20]
  faint_db: 0
  distance_db: 12
  low_pass: 0.2
  shift_bands: 3
  stretch: 0.1
  mask_bands: 0.19
  mask_frames: 0.45
tune: {nocall_share: 0.55, objective: row_f1, ensemble: false}
