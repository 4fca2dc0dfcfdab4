name: ce
balance: 0
