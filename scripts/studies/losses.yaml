# Six losses for the classifier, on labels that are clean, flipped and dropped.
experiments:
  clean:
    - prepare
    - &losses
      - train classifier loss=ce loss.balance=0
      - train classifier loss=lq loss.q=0.7 loss.balance=0.5
      - train classifier loss=lsoft loss.beta=0.7 loss.balance=0
      - train classifier loss=apl loss.active=nce loss.passive=mae loss.alpha=1 loss.beta=1 loss.balance=0.5
        train.ce_share=0.6
      - train classifier loss=anl loss.active=nce loss.passive=nnce loss.alpha=1 loss.beta=1
        loss.delta=5e-7 loss.balance=0.5 train.ce_share=0.6
      - train classifier loss=nnpu loss.base=mae loss.prior=null loss.balance=0.5 train.ce_share=0.6
  flipped:
    - prepare data.label_noise=0.4 data.label_noise_kind=flip
    - *losses
  dropped:
    - prepare data.label_noise=0.5 data.label_noise_kind=drop
    - *losses
compare: compare
