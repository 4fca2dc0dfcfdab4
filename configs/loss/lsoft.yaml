_target_: birdnd.training.losses.robust.Lsoft
name: lsoft
beta: 0.7
balance: 0
