# Six losses for the classifier, on close recordings with the labels that their recordists gave.
# All share their first 60% of steps, and weigh the classes alike, so only the loss differs.
keys:
  mel.whiten=true split.faint_db=20 augment.faint_db=6 augment.denoise=0.5
  augment.other_background=0.5 augment.mask_bands=0 augment.mask_frames=0
  train.steps=3000 train.ce_share=0.6
experiments:
  recorded:
    - train classifier -m seed=0,1,2 loss=ce loss.balance=0.5
    - train classifier -m seed=0,1,2 loss=lq loss.q=0.7 loss.balance=0.5
    - train classifier -m seed=0,1,2 loss=lsoft loss.beta=0.7 loss.balance=0.5
    - train classifier -m seed=0,1,2 loss=apl loss.active=nce loss.passive=mae loss.alpha=1 loss.beta=1
      loss.balance=0.5
    - train classifier -m seed=0,1,2 loss=anl loss.active=nce loss.passive=nnce loss.alpha=1 loss.beta=1
      loss.delta=5e-7 loss.balance=0.5
    - train classifier -m seed=0,1,2 loss=nnpu loss.base=mae loss.prior=null loss.balance=0.5
compare: compare
