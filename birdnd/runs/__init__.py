"""The runs in an experiment folder, and the model that is tuned from them."""
