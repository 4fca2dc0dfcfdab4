"""Learning from a few verdicts by how much a model's logits should move.

The correction is linear in a window's embedding. It starts at 0, so that a species keeps all that
the model knows of it.
"""

import numpy as np

from birdnd.arrays import Floats
from birdnd.decision.rule import probability

# Chosen on two corpora and two encoders, where a fifth or five times as much did about as well.
RIDGE = 0.02
# Beside embeddings of length 1. It is small, so that verdicts speak mostly for what is like them.
CONSTANT_FEATURE = 0.3
# Steps, per root of the condition number.
CONVERGENCE = 5


def fit_correction(
    features: Floats, margins: Floats, targets: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Weights [species, width] and biases [species], by logistic regression with an offset.

    features: [window, width], of length 1. The others are [window, species]: how far each logit
    lies above its threshold, the chance that the bird is there, and how much that counts.
    """
    inputs = np.pad(features, [(0, 0), (0, 1)], constant_values=CONSTANT_FEATURE)
    inputs = inputs.astype(np.float32)
    # Nesterov's method, for all species at once. No curvature is greater than this.
    curvature = weights.sum(axis=0) * (1 + CONSTANT_FEATURE**2) / 4 + RIDGE
    root = np.sqrt(curvature / RIDGE)
    fitted = former = np.zeros((inputs.shape[1], margins.shape[1]))
    for _ in range(round(CONVERGENCE * root.max())):
        ahead = fitted + (root - 1) / (root + 1) * (fitted - former)
        errors = weights * (probability(margins + inputs @ ahead.astype(np.float32)) - targets)
        gradient = inputs.T @ errors.astype(np.float32) + RIDGE * ahead
        fitted, former = ahead - gradient / curvature, fitted
    return fitted[:-1].T.astype(np.float32), (CONSTANT_FEATURE * fitted[-1]).astype(np.float32)
