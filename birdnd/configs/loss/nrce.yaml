name: nrce
balance: 0.5
