_target_: birdnd.training.losses.robust.ActivePassive
name: apl
active: nce
passive: mae
alpha: 1
beta: 1
gamma: 0.5
balance: 0.5
