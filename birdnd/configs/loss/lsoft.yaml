name: lsoft
beta: 0.7
balance: 0
