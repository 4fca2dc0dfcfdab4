name: nfl
gamma: 0.5
balance: 0.5
