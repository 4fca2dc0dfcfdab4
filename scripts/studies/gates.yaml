# Outlier exposure with five losses and a CNN for each group, and the other nocall methods.
experiments:
  strict:
    - train classifier loss=ce loss.balance=0
    - train detector -m group=A,B,C detector.trunk=own train.steps=400 loss=ce
    - train detector -m group=A,B,C detector.trunk=own train.steps=400 loss=lsoft loss.beta=0.3,0.7
    - train detector -m group=A,B,C detector.trunk=own train.steps=400 loss=lq loss.q=0.1,0.3
    - train detector -m group=A,B,C detector.trunk=shared train.steps=200 loss=ce
    - train detector -m group=A,B,C detector.trunk=shared train.steps=200 loss=lq loss.q=0.3
    - train detector detector=arcface detector.trunk=own train.steps=600 loss=ce
      detector.margin=0.3 detector.scale=16 detector.clean=0.2
    - train detector detector=per_species detector.trunk=shared train.steps=600 loss=ce
    - train detector detector=per_species detector.trunk=own train.steps=100 loss=ce
    - train detector detector=loudness
  site:
    - prepare data.nocall=${data.root}/nocall_audio data.unlabelled=${data.root}/unlabelled_audio
    - train classifier loss=ce loss.balance=0
    - train detector detector=supervised detector.trunk=own train.steps=600 loss=ce
    - train detector -m group=A,B,C detector.trunk=shared train.steps=200 loss=ce
    - train detector -m group=A,B,C detector.trunk=shared train.steps=200
      loss=nnpu loss.base=mae loss.prior=null
compare: compare -m gate.rule=routed tune.objective=fixed,accuracy,row_f1
