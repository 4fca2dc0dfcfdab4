name: nnpu
base: mae
prior: null
balance: 0.5
