_target_: birdnd.training.losses.robust.Elementary
name: rce
balance: 0.5
