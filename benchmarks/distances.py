"""How far two paths lie apart."""

import numpy as np


def rms_distance(path, other) -> float:
    return float(np.sqrt(np.mean(np.sum((np.asarray(path) - np.asarray(other)) ** 2, axis=-1))))
