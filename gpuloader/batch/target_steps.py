"""Steps 2 to 5 of `BatchMaker.make`, for pipelines in which more than the one image is made or tracked."""

import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuloader.backends.base import Backend, Batch, Slot
from gpuloader.batch import mask_fields
from gpuloader.batch.cached_images import CachedBatch
from gpuloader.batch.image_ops import ImageOps
from gpuloader.batch.mask_fields import Warn
from gpuloader.batch.mosaics import Tiles
from gpuloader.batch.reading import ImageReader, mosaic_images, past_damage
from gpuloader.batch.target_fields import Delivery, TargetFields, present
from gpuloader.codecs.conversion import Doubt
from gpuloader.core import tree
from gpuloader.core.columns import Output, Rows, objects
from gpuloader.core.rng import Draws
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.targets import IMAGE, Targets
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Workers
from gpuloader.plan.job import Images, Job, TileJob, common_size, lower
from gpuloader.plan.orientations import Orientations, turned
from gpuloader.plan.passes import Size, Store
from gpuloader.plan.pixels import PixelFormat, Pixels, lower_pixels
from gpuloader.plan.plan import Plan
from gpuloader.plan.target_plan import TargetPlan


class Run(NamedTuple):
    """What one batch is made with."""

    draws: Draws
    slot: Slot
    workers: Workers
    watch: Stopwatch
    warn: Warn
    complete: Callable[[Tree, Sequence[Plan], dict[str, Any]], Tree]  # adds the images' outputs and the new fields
    final: bool = True
    tiles: Tiles | None = None
    shape: Size | None = None
    cached: CachedBatch | None = None

    @property
    def keep(self) -> mask_fields.Keep:
        return self.cached.value if self.cached else mask_fields.made_anew


class _Drawn(NamedTuple):
    orientations: Orientations
    plans: list[TargetPlan]
    tiles: TargetPlan | None = None
    pastes: Any = None


class TargetSteps:
    def __init__(
        self, ops: ImageOps, targets: Targets, backend: Backend, delivery: Delivery, folder: str | None
    ) -> None:
        self._ops, self._targets, self._backend, self._delivery, self._folder = ops, targets, backend, delivery, folder
        self._reader = ImageReader(for_targets=True)

    def make(self, columns: Tree, run: Run) -> Batch:
        """Each second image is a job of its own, with the same plans."""
        targets, passes = present(self._targets, columns), self._ops.first_passes
        batch, drawn = past_damage(functools.partial(self._first, columns, targets, run), passes, run.slot)
        for name in targets.of(IMAGE):
            run.slot.staging.used = 0
            with mask_fields.blamed_on_field(name, column := columns[name]):
                attempt = functools.partial(self._second, name, self._with_files(name, column, run), drawn, batch, run)
                made = past_damage(attempt, passes, run.slot)
            arrays, host_decoded = [*batch.device_arrays, *made.device_arrays], batch.host_decoded + made.host_decoded
            batch = Batch(batch.fields | {name: made.fields}, batch.images, host_decoded, arrays)
        return batch

    def _first(self, columns: Tree, targets: Targets, run: Run, damaged: list[int]) -> tuple[Batch, _Drawn]:
        passes, (images, orientations) = (
            self._ops.passes,
            self._read("image", tree.get(columns, "image"), run, damaged, run.warn),
        )
        if not self._ops.first_passes.decode.exif_orientation:
            applied = np.full(len(images.sizes), images.turned)
            images = images._replace(sizes=turned(images.sizes, images.headers["orientation"]))
            images.headers["orientation"], orientations = 1, orientations._replace(sizes=images.sizes, applied=applied)
        fields = TargetFields(columns, targets, orientations, self._folder, run.workers, run.warn, run.keep)
        drawn = self._draw(orientations, TargetPlan(images.sizes, fields.objects), run)
        job = self._job(images, drawn, run)
        fields.warn_of_rows_left(columns, drawn.plans, run.warn)

        views = [fields.columns(plan, self._delivery) for plan in drawn.plans]
        moved, added = (
            {name: passes.arranged([own[name] for own in each]) for name in each[0]}
            for each in zip(*views, strict=True)
        )
        # Until it is made, a second image keeps its place as text, which stays on the host.
        moved |= dict.fromkeys(targets.of(IMAGE), objects([""]))
        own = functools.partial(_own_rows, job.samples)
        if isinstance(columns, Mapping):
            columns = {
                name: moved[name] if name in moved else tree.map_leaves(own, each) for name, each in columns.items()
            }
        else:
            columns = tree.map_leaves(own, columns)
        outputs = tree.leaves(job.columns)
        columns = run.complete(columns, drawn.plans, added)
        job = job._replace(
            columns=tree.map_leaves(lambda each: outputs[each.view] if isinstance(each, Output) else each, columns)
        )
        return self._run(job, images, run), drawn

    def _second(self, name: str, column: Any, drawn: _Drawn, batch: Batch, run: Run, damaged: list[int]) -> Batch:
        def warn(place: int, doubt: Doubt) -> None:
            run.warn(place, doubt._replace(text=f"has a field {name!r} that {doubt.text}"))

        images, own = self._read(name, column, run, damaged, warn)
        pending = np.maximum(images.headers["orientation"].astype(np.int64), 1)
        sizes, first = turned(images.sizes, pending), drawn.orientations
        images.headers["orientation"] = mask_fields.fitting_turns(
            name, sizes, pending * (own.exif > 1), first, run.warn
        )
        job = self._job(images._replace(sizes=first.sizes), drawn, run)._replace(first_field=len(batch.device_arrays))
        return self._run(job, images, run)

    def _run(self, job: Job, images: Images, run: Run) -> Batch:
        run.watch.begin("decode")
        return self._backend.run(job, run.slot, run.workers, run.watch)._replace(host_decoded=images.host_decoded)

    def _read(self, name: str, column: Any, run: Run, damaged: list[int], warn: Warn) -> tuple[Images, Orientations]:
        """They are as if `decode` turned them upright."""
        passes = self._ops.first_passes
        read = functools.partial(run.cached.read, field=name) if run.cached else self._reader.read
        images = read(column, passes, self._backend, run.slot, run.workers, run.watch, damaged, warn)
        exif = np.maximum(images.headers["orientation"].astype(np.int64), images.turned)
        return images, Orientations(images.sizes, exif, exif, self._targets.upright)

    def _with_files(self, name: str, column: Any, run: Run) -> Any:
        values = column.array[column.rows] if isinstance(column, Rows) and column.dtype == object else column
        if not (isinstance(values, np.ndarray) and values.dtype == object):
            return column

        def read(place: int, value: Any) -> Any:
            make = functools.partial(mask_fields.file_or_value, value, self._folder, place)
            return run.keep(name, place, make) if isinstance(value, str | os.PathLike) else value

        return objects(itertools.starmap(read, enumerate(values)))

    def _draw(self, images: Orientations, start: TargetPlan, run: Run) -> _Drawn:
        if not (self._ops.tiling and run.tiles):
            return _Drawn(images, self._ops.plans(start.started_anew, run.draws, run.shape))
        (ops, mosaic, _), (step, owners, numbers, keys) = self._ops.tiling, run.tiles
        (tiles,) = ops.plans(start.started_anew, step.draws)
        start, pastes = mosaic.arrange(tiles, keys, owners, numbers, step.rows)
        return _Drawn(images, self._ops.plans(start.started_anew, run.draws), tiles, pastes)

    def _job(self, images: Images, drawn: _Drawn, run: Run) -> Job:
        passes, buffer, samples, tiles = self._ops.passes, run.slot.staging, len(run.draws.positions), None
        lower_read = run.cached.lower if run.cached else lower
        if not passes.as_rgb:
            views = [self._pixels(images, plan, store) for plan, store in zip(drawn.plans, passes.stores, strict=True)]
            return Job(passes.arranged(views), samples, final=run.final)
        if self._ops.tiling and drawn.tiles:
            ops, mosaic, _ = self._ops.tiling
            tiles = TileJob(
                lower_read(ops.passes, [drawn.tiles], images, buffer), drawn.pastes, mosaic.size, mosaic.fill
            )
            images, lower_read = mosaic_images(samples, mosaic.size), lower
        return Job(passes.outputs, samples, lower_read(passes, drawn.plans, images, buffer), run.final, tiles)

    def _pixels(self, images: Images, plan: TargetPlan, store: Store) -> Pixels:
        output = PixelFormat(self._delivery.layout, common_size(plan))
        if own := store.normalization:
            output = output._replace(mean=own.mean, std=own.std, dtype=own.dtype, scale=own.white)
        arrays = [images.pixels[place] for place in range(len(images.sizes))]
        return lower_pixels(arrays, images.headers["orientation"], plan.transforms, output)


def _own_rows(samples: int, column: Any) -> Any:
    """Without those of the partners in mosaics."""
    if isinstance(column, Rows):
        return Rows(column.array, column.rows[:samples])
    return column[:samples] if isinstance(column, np.ndarray) else column
