name: rce
balance: 0.5
