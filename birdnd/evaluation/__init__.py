"""Lining a model's calls up with the truth."""
