name: birdnet3
