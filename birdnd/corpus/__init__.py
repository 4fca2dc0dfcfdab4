"""Labelled recordings: readers, the frame cache, splits and groups."""
