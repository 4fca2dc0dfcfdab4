name: focal
gamma: 0.5
balance: 0
