"""The mel CNN: a timm network on log mel spectrograms."""
