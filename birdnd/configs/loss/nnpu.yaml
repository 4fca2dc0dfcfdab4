name: nnpu
base: ce
prior: null
balance: 0
