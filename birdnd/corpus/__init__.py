"""Labelled recordings: readers, the mel cache, splits and groups."""
