"""Batches, losses, folds and the one training loop."""
