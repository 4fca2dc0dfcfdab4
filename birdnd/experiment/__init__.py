"""`Experiment`, and a module for each thing that it does."""
