_target_: birdnd.training.losses.robust.Elementary
name: ce
balance: 0
