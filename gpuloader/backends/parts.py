"""A batch whose images need too much working memory goes through the passes in parts."""

import numpy as np
from numpy.typing import NDArray

# Effects before a crop hold whole images, which for a batch of camera photos would be gigabytes.
PART_BYTES = 1 << 28


def split(needs: NDArray[np.int64], room: int) -> list[tuple[int, int]]:
    """The first and the end of each part. An image that needs more than the room is a part by itself."""
    totals, parts, first = np.concatenate([[0], np.cumsum(needs)]), [], 0
    while first < len(needs):
        end = max(int(np.searchsorted(totals, totals[first] + room, "right")) - 1, first + 1)
        parts.append((first, end))
        first = end
    return parts
