"""Which fields follow the image, and as what."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

IMAGE, MASK, BOXES, KEYPOINTS, MASKS, PER_OBJECT = KINDS = (
    *("image", "mask"),
    *("boxes", "keypoints", "masks", "per_object"),
)
PLAIN = "plain"  # what the user has said is no target
OBJECT_KINDS = BOXES, KEYPOINTS, MASKS, PER_OBJECT  # these have a row for each object
MASK_FILL = 255
LABELS = "labels"  # beside boxes, keypoints or masks, a field of this name has a value for each object

FlipPairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Targets:
    kinds: Mapping[str, str] = field(default_factory=dict)  # by the field's name
    flip_pairs: FlipPairs | None = None  # the keypoints that change places in a mirror; None if nobody has said
    mask_fills: Mapping[str, float] = field(default_factory=dict)  # where it is not MASK_FILL
    required: frozenset[str] = frozenset()  # those that the user named. A function may drop the others
    upright: bool | None = None  # whether they count in the picture that EXIF has turned; None if nobody has said

    def __bool__(self) -> bool:
        return any(kind != PLAIN for kind in self.kinds.values())

    def among(self, names: Collection[str]) -> "Targets":
        """For elements with these fields."""
        kinds = {name: kind for name, kind in self.kinds.items() if name in names}
        if LABELS in names and LABELS not in kinds and set(kinds.values()) & set(OBJECT_KINDS):
            kinds[LABELS] = PER_OBJECT
        return replace(self, kinds=kinds)

    def of(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]
