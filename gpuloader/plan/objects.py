"""The objects of a batch, while ops move and drop them."""

from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core.ragged import Indexes
from gpuloader.core.targets import FlipPairs
from gpuloader.plan.points import Flags, Floats


@dataclass(frozen=True)
class Objects:
    rows: Indexes  # among all that the batch started with
    owners: Indexes  # the place of each one's image, in rising order
    points: dict[str, Floats]  # the fields of boxes and of keypoints, which are moved in place
    flip_pairs: FlipPairs | None = None

    @property
    def boxes(self) -> Floats:
        """Of several such fields, the first decides."""
        for values in self.points.values():
            if values.ndim == 2:
                return values
        raise ValueError("an op needs boxes, but a function before it has removed or renamed that field; keep it")

    def starts(self, images: int) -> Indexes:
        return np.searchsorted(self.owners, np.arange(images + 1))

    def take(self, chosen: Indexes | Flags) -> "Objects":
        points = {name: values[chosen] for name, values in self.points.items()}
        return replace(self, rows=self.rows[chosen], owners=self.owners[chosen], points=points)

    def copy(self) -> "Objects":
        return self.take(np.arange(len(self.rows)))

    def regrouped(self, new_owners: Indexes) -> "Objects":
        """Each image's objects go to the image that `new_owners` has in its place."""
        owners = new_owners[self.owners]
        return replace(self, owners=owners).take(np.argsort(owners, kind="stable"))
