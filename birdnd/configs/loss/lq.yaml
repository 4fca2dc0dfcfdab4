name: lq
q: 0.3
balance: 0
