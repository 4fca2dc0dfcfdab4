_target_: birdnd.training.losses.robust.Elementary
name: mae
balance: 0.5
