_target_: birdnd.detectors.supervised.Supervised
name: supervised
trunk: shared
