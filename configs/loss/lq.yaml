_target_: birdnd.training.losses.robust.Lq
name: lq
q: 0.3
balance: 0
