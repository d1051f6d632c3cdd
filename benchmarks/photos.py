"""Makes 12-megapixel JPEGs as a phone would save them, from mosaics of the data set's pictures."""

import random
from pathlib import Path

from PIL import Image

_WIDTH, _HEIGHT, _CELLS = 4000, 3000, 5


def make_photos(sources: list[str], folder: Path, count: int = 16, progressive: bool = False) -> None:
    (folder / "photos").mkdir(parents=True)
    choose, cell = random.Random(0).choice, (_WIDTH // _CELLS, _HEIGHT // _CELLS)
    for index in range(count):
        photo = Image.new("RGB", (_WIDTH, _HEIGHT))
        for place in range(_CELLS * _CELLS):
            with Image.open(choose(sources)) as image:
                photo.paste(image.convert("RGB").resize(cell), (place % _CELLS * cell[0], place // _CELLS * cell[1]))
        photo.save(folder / "photos" / f"{index:02}.jpg", quality=92, subsampling="4:2:0", progressive=progressive)
