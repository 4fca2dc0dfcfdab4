mix: 0.75
gain_db: 10
background: 0.5
denoise: 0.5
other_background: 0.5
coloured_noise: 0.5
snr_db: [0, 20]
faint_db: 6
distance_db: 12
low_pass: 0.2
shift_bands: 3
stretch: 0.1
mask_bands: 0
mask_frames: 0
