_target_: birdnd.training.losses.robust.Focal
name: focal
gamma: 0.5
balance: 0
