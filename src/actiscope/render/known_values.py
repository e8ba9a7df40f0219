"""Known values for the self-tests, which two processes can each make for themselves."""

import numpy as np
from numpy.typing import NDArray


def known_values(seed: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape, np.float32)
    values.flat[random.choice(values.size, 3, replace=False)] = np.nan, np.inf, -np.inf
    return values
