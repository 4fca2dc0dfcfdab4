"""The decision rule and the search for its thresholds."""
