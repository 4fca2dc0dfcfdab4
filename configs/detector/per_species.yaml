_target_: birdnd.detectors.per_species.PerSpecies
name: per_species
trunk: shared
