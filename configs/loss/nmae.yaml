_target_: birdnd.training.losses.robust.Elementary
name: nmae
balance: 0.5
