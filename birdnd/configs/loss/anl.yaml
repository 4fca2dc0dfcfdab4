name: anl
active: nce
passive: nnce
alpha: 1
beta: 1
gamma: 0.5
delta: 5.0e-7
balance: 0.5
