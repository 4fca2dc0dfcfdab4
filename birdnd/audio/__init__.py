"""Finding and decoding recordings, the mel front end, and windows."""
