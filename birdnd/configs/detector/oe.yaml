name: oe
trunk: shared
