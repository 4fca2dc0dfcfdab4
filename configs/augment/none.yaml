mix: 0
gain_db: 0
background: 0
denoise: 0
other_background: 0
coloured_noise: 0
snr_db: [0, 20]
faint_db: 0
distance_db: 0
low_pass: 0
shift_bands: 0
stretch: 0
mask_bands: 0
mask_frames: 0
