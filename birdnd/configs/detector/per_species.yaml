name: per_species
trunk: shared
