"""Results folders: stored scores, verdicts, and what is published from them."""
