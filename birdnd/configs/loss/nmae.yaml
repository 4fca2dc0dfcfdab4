name: nmae
balance: 0.5
