"""A module for each nocall method. configs/detector names them."""
