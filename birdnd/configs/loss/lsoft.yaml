name: lsoft
beta: 0.7
