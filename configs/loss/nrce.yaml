_target_: birdnd.training.losses.robust.Elementary
name: nrce
balance: 0.5
