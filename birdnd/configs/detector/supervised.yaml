name: supervised
trunk: shared
