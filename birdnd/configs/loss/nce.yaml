name: nce
balance: 0.5
