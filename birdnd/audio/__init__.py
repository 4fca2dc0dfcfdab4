"""Finding and decoding recordings, and cutting them into windows."""
