_target_: birdnd.training.losses.nnpu.Nnpu
name: nnpu
base: mae
prior: null
balance: 0.5
