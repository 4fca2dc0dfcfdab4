"""From Hydra overrides and config files to settings."""
