"""Running a model over recordings."""
