# Cross-entropy per species is the usual binary cross-entropy.
name: ce
balance: 0
