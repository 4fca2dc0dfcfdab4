"""Heads on a frozen backbone."""
