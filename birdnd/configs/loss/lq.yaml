name: lq
q: 0.3
