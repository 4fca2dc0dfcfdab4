_target_: birdnd.detectors.loudness.Loudness
name: loudness
trunk: shared
