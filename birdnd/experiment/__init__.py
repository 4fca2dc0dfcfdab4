"""The experiment folder and the runs in it."""
