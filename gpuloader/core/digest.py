"""The hash behind a saved state's fingerprints. It is part of that format."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def digest(*parts: str | bytes | NDArray[Any]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        whole.update(hashlib.sha256(data.tobytes() if isinstance(data, np.ndarray) else data).digest())
    return whole.hexdigest()[:16]
