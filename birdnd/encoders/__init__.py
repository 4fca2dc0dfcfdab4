"""What turns sound into embeddings. `protocol` says what the rest of birdnd may ask of one."""
