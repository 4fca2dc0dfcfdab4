name: birdnet
