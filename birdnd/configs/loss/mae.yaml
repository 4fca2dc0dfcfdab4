name: mae
balance: 0.5
