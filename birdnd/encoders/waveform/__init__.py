"""Bird-trained models that take waveforms, such as BirdNET. Their weights are never changed."""
