"""Losses that tolerate wrong labels, each written once for K classes."""
