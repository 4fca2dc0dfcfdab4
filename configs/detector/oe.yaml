_target_: birdnd.detectors.outlier_exposure.OutlierExposure
name: oe
trunk: shared
