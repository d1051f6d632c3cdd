"""The records of a mosaic. Its tiles take the passes before it as a batch of their own, and are then pasted."""

import numpy as np

TILES = 4
# The top left of that tile's image fills the box. A mosaic with fewer tiles has empty boxes.
PASTE = np.dtype([(name, np.int32) for name in ("tile", "top", "left", "bottom", "right")])
