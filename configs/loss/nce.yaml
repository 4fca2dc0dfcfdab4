_target_: birdnd.training.losses.robust.Elementary
name: nce
balance: 0.5
