_target_: birdnd.detectors.arcface.ArcFace
name: arcface
trunk: own
margin: 0.3
scale: 16
clean: 0.2
