_target_: birdnd.training.losses.robust.Focal
name: nfl
gamma: 0.5
balance: 0.5
