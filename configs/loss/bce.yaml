# Cross-entropy per species is the usual binary cross-entropy.
_target_: birdnd.training.losses.robust.Elementary
name: ce
balance: 0
