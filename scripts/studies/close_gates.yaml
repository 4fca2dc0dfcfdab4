# The nocall methods, beside the CE classifier of close_losses.yaml. Run it once for each seed.
# Heads on BirdNET hear the same stored views again and again, so CE has time to overfit there.
keys:
  mel.whiten=true split.faint_db=20 augment.faint_db=6 augment.denoise=0.5
  augment.other_background=0.5 augment.mask_bands=0 augment.mask_frames=0 train.ce_share=0.6
experiments:
  recorded:
    - train classifier train.steps=3000 loss=ce loss.balance=0.5
    - train detector detector=loudness
    - train detector detector=per_species detector.trunk=shared train.steps=600 loss=ce
    - train detector detector=oe detector.trunk=shared train.steps=200 loss=ce
    - train detector detector=oe detector.trunk=shared train.steps=200 loss=lq loss.q=0.3
    - train detector detector=oe detector.trunk=own train.steps=400 loss=ce
    - train detector detector=arcface detector.trunk=own train.steps=600 loss=ce
      detector.margin=0.3 detector.scale=16 detector.clean=0.2
    - train detector detector=per_species loss=ce
      detector.backbone=birdnet train.steps=3000 train.batch_size=128 train.crop=1
      augment.stretch=0 augment.mix=0.5 augment.snr_db=[-5,20] augment.denoise=0
      augment.faint_db=0 augment.low_pass=0 augment.shift_bands=0
    - train detector -m detector=oe loss=ce,lq,lsoft,anl,nnpu
      detector.backbone=birdnet train.steps=3000 train.batch_size=128 train.crop=1
      augment.stretch=0 augment.mix=0.5 augment.snr_db=[-5,20] augment.denoise=0
      augment.faint_db=0 augment.low_pass=0 augment.shift_bands=0
compare: compare
