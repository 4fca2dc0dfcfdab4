name: loudness
trunk: shared
