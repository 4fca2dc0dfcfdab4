"""Tables that birdnd reads and writes."""
