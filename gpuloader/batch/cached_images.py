"""cache() after ops: the CPU kernels make each image's pixels once, and later batches start from those."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gpuloader.backends.base import Backend, Setup, Slot
from gpuloader.backends.cpu.backend import CpuBackend
from gpuloader.backends.cpu.runner import PassRunner
from gpuloader.batch.cache import Cache
from gpuloader.batch.cached_files import FileKeepingReader
from gpuloader.batch.late_decoding import LateDecoder
from gpuloader.batch.reading import ImageReader
from gpuloader.codecs.conversion import Doubt
from gpuloader.codecs.jpeg_header import HEADER
from gpuloader.core.byte_buffer import EXTENT, ByteBuffer
from gpuloader.core.cache_memory import Table, records_of
from gpuloader.core.columns import Files, Positions, Rows
from gpuloader.core.footprint import footprint
from gpuloader.core.rng import Draws
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.workers import Inline, Workers
from gpuloader.errors import UnusableImageError
from gpuloader.plan.cached import CachedPixels, from_cache, pixel_bytes, pixels_at
from gpuloader.plan.job import ImageJob, Images, StoreRecords, lower
from gpuloader.plan.passes import PassList
from gpuloader.plan.plan import Plan
from gpuloader.plan.rgb import rgb_pitch
from gpuloader.plan.windows import Pairs

Result = TypeVar("Result")

# Where the cached pixels lie and their size, and what reading the file told, from which the ops still draw.
_RECORD = np.dtype([("start", "i8"), ("size", "i8", 2), ("first_size", "i8", 2), ("exif", "i8"), ("turned", "i8")])
_NO_DRAWS = Draws(0, 0, np.empty(0, np.int64))

# Ops before a Python function are deep inside it, and are not told the sample's row.
current_sample: ContextVar["CachedBatch | None"] = ContextVar("cached_sample", default=None)


class CachedImages:
    """A batch maker's access to a cache. `for_targets` is as in `ImageReader`."""

    def __init__(self, cache: Cache, for_targets: bool) -> None:
        self.memory, self.ops, self._for_targets = cache.memory, cache.ops, for_targets
        self.reader = ImageReader(for_targets) if cache.ops else FileKeepingReader(cache.memory, for_targets)
        self.host = CpuBackend(Setup(None, "NHWC", 1, range(1, 2)))  # for which the reader leaves nothing on a device
        self.runner = cache.ops and PassRunner(cache.ops.passes, "NHWC", spares=4)

    def table(self, field: str) -> Table:
        """Only targets need an orientation that `decode` ignores, so their records differ."""
        ignored = bool(self.ops and not self.ops.passes.decode.exif_orientation)
        return self.memory.results[field, ignored and self._for_targets]


class CachedBatch:
    """Stands in for `ImageReader.read` and `lower`, for one field of images after the other."""

    # Of the field that was read last.
    _table: Table
    _records: NDArray[Any]
    _wanted: NDArray[np.intp]  # the places that may enter the cache
    _backend: Backend
    _slot: Slot

    def __init__(self, images: CachedImages, rows: Positions, workers: Workers, watch: Stopwatch) -> None:
        self._images, self._memory, self._rows = images, images.memory, rows
        self._workers, self._watch = workers, watch

    def read(
        self,
        column: Any,
        passes: PassList,
        backend: Backend,
        slot: Slot,
        workers: Workers,
        watch: Stopwatch,
        damaged: list[int],
        warn: Callable[[int, Doubt], None],
        field: str = "image",
    ) -> Images:
        """Cached images get the sizes and orientations of their files, which are not read."""
        reader, count = self._images.reader, len(self._rows)
        if not self._images.ops:
            return reader.read(column, passes, backend, slot, workers, watch, damaged, warn)
        self._table, self._backend, self._slot = self._images.table(field), backend, slot
        self._records = records = records_of(self._table, self._rows, _RECORD)
        missing = np.flatnonzero(records["size"][:, 0] == 0)
        # What Pillow makes of a damaged file counts only for crops that reach the damage, so it is not kept.
        self._wanted = np.setdiff1d(missing, damaged) if damaged else missing
        images = Images(np.zeros(count, EXTENT), np.zeros(count, HEADER), records["first_size"].copy(), {})
        images.headers["orientation"] = records["exif"]
        if len(missing):
            places, column = missing.tolist(), _taken(column, missing)
            own = [at for at, place in enumerate(places) if place in damaged] if damaged else []

            def warn_at(at: int, doubt: Doubt) -> None:
                warn(places[at], doubt)

            try:
                read = reader.read(column, passes, self._images.host, slot, workers, watch, own, warn_at)
            except UnusableImageError as error:
                error.place = places[error.place]
                raise
            images.extents[missing], images.headers[missing], images.sizes[missing] = read[:3]
            records["first_size"], records["exif"] = images.sizes, images.headers["orientation"]
            records["turned"][missing] = read.turned
            images = _with_host_work(images, read, dict(enumerate(places)))._replace(host_decoded=read.host_decoded)
        return images._replace(turned=records["turned"].copy())

    def lower(self, passes: PassList, plans: Sequence[Plan], images: Images, buffer: ByteBuffer) -> ImageJob:
        """First it adds to the cache those of the images just read for which there is room."""
        if not (ops := self._images.ops):
            return lower(passes, plans, images, buffer)
        (before,) = ops.plans(functools.partial(Plan, images.sizes), _NO_DRAWS)
        if len(wanted := self._wanted):
            self._fill(wanted[self._memory.fitting(pixel_bytes(before.sizes[wanted]))], images, buffer)
        cached = self._records["size"][:, 0] > 0
        if not len(places := np.flatnonzero(cached)):
            return lower(passes, plans, images, buffer)
        if len(places) == len(cached):
            buffer.used = 0
        pixels = CachedPixels(self._memory.data, places, self._records["start"][places], before.sizes[places])
        images = self._backend.with_cached(_without(images, pixels), pixels, self._slot)
        return lower(passes, [from_cache(plan, before, cached) for plan in plans], images, buffer)

    def value(self, field: str, place: int, make: Callable[[], Result]) -> Result:
        """For what Python reads or decodes of a sample's other fields. The caller must not change it."""
        table, row = self._memory.files[field], int(self._rows[place])
        if (value := table.get(row)) is None:
            value = make()
            if row not in self._memory.bad_rows and self._memory.count(footprint(value)):
                table[row] = value
        return cast(Result, value)

    def _fill(self, places: NDArray[np.intp], images: Images, buffer: ByteBuffer) -> None:
        """A bad image is left out. The batch then fails on it, or not, just as it would without a cache."""
        ops, used = self._images.ops, buffer.used
        assert ops
        passes = ops.passes.with_store(size=(1, 1))  # so that they need not have one size
        while len(places):
            own = _images_at(images, places)
            (plan,) = ops.plans(functools.partial(Plan, own.sizes), _NO_DRAWS)
            try:
                job = lower(passes, [plan], own, buffer)
            except UnusableImageError as error:
                places, buffer.used = np.delete(places, error.place), used
                continue
            self._watch.begin("host_decode")
            self._workers.map(functools.partial(self._add, job, places, plan.sizes, buffer), range(len(places)))
            self._watch.begin("plan")
            break
        buffer.used = used

    def _add(self, job: ImageJob, places: NDArray[np.intp], sizes: Pairs, buffer: ByteBuffer, at: int) -> None:
        memory, runner, table = self._memory, self._images.runner, self._table
        record, (height, width) = self._records[places[at] :][:1], sizes[at].tolist()
        assert runner
        if (row := int(self._rows[places[at]])) not in table:  # another thread may have been quicker
            one = job.part(at, at + 1)._replace(stores=[StoreRecords((height, width), [])])
            try:
                ((image,),) = runner.run(one, buffer.data, Inline())
            except UnusableImageError:
                return
            if (start := memory.allocate(height * rgb_pitch(width))) is None:
                return
            pixels_at(memory.data, start, height, width)[...] = image
            record["start"], record["size"] = start, (height, width)
            table.setdefault(row, record.tobytes())
        record[:] = np.frombuffer(table[row], _RECORD)


def _images_at(images: Images, places: NDArray[np.intp]) -> Images:
    own = Images(images.extents[places], images.headers[places], images.sizes[places], {})
    return _with_host_work(own, images, {place: at for at, place in enumerate(places.tolist())})


def _with_host_work(images: Images, old: Images, moved: dict[int, int]) -> Images:
    """What the host has decoded of `old`, or is still to decode, for the places that have a new number in `moved`."""
    pixels, late = {moved[place]: image for place, image in old.pixels.items() if place in moved}, old.decode_late
    if not isinstance(late, LateDecoder):
        return images._replace(pixels=pixels)
    files = {moved[place]: file for place, file in late.files.items() if place in moved}
    back = {new: place for place, new in moved.items()}
    own = replace(late, files=files, warn=lambda place, doubt: late.warn(back[place], doubt)) if files else None
    return images._replace(pixels=pixels, decode_late=own)


def _taken(column: Any, places: NDArray[np.intp]) -> Any:
    if isinstance(column, Files):
        return Files(column.table, column.rows[places])
    return Rows(column.array, column.rows[places]) if isinstance(column, Rows) else column[places]


def _without(images: Images, cached: CachedPixels) -> Images:
    """A copy whose cached places have the headers of upright RGB pixels, and as yet no bytes."""
    extents, headers, places = images.extents.copy(), images.headers.copy(), cached.places
    extents[places] = headers[places] = 0
    headers["orientation"][places] = 1
    headers["height"][places], headers["width"][places] = cached.sizes.T
    others = np.delete(np.arange(len(headers)), places).tolist() if images.pixels or images.decode_late else []
    return _with_host_work(images._replace(extents=extents, headers=headers), images, {each: each for each in others})
