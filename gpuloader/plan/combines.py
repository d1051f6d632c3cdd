"""The records of the Combine pass, which mixes an image with the results of several chains of effects on it.

In float32, it sums the image times `own` and each result times its weight, cuts off the fraction, and blends that into
the image by `share`. A pass that works in turn instead blends each result into the image by its weight.
"""

import numpy as np

MAX_CHAINS = 8

COMBINE = np.dtype([("own", np.float32), ("share", np.float32), ("weights", np.float32, MAX_CHAINS)])
NO_COMBINE = np.zeros((), COMBINE)
