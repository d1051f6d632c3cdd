"""Our pipeline for a script's data set and transform, which is made anew whenever the script changes them."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

from gpuloader.loader.plugin import PluginLoader, batching_of, has_fixed_size, with_batching
from gpuloader.ops.decode import DecodeOp
from gpuloader.pipeline import Pipeline, inputs
from gpuloader.pipeline.pipeline import MAX_BATCH
from gpuloader.plugins._torch_memory import TorchLoader
from gpuloader.plugins.torch._collates import Collate, only_stacks, takes_whole_batches
from gpuloader.plugins.torch._datasets import Samples
from gpuloader.plugins.torch._known import UnsupportedError, is_a
from gpuloader.plugins.torch._layers import Layers
from gpuloader.plugins.torch_transforms import Translation, UnknownTransformError, translate

_UNLIMITED = 2**31
_AS_PILLOW = DecodeOp(exif_orientation=False, as_pillow=True)


class Recipe(NamedTuple):
    """All that one epoch needs."""

    samples: Samples
    translation: Translation
    layout: str
    collate: Collate
    loader: PluginLoader
    replaces: bool  # with another of the sampler's indices, as opposed to timm's way


class Recipes:
    def __init__(self, channels_last: bool, strict: bool, options: dict[str, Any]) -> None:
        self._channels_last, self._strict, self._options = channels_last, strict, options
        self._told: set[str] = set()
        # Until there is a pipeline, this one checks the options and has the statistics.
        self.loader: PluginLoader = PluginLoader(inputs.range(1), "cpu", **self._options)
        self._recipe: Recipe | None = None
        self._settings: Any = None
        self._source: tuple[Samples, Pipeline] | None = None
        self._pipeline: tuple[Translation, Pipeline] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipes, (self._channels_last, self._strict, self._options), {"_told": self._told}

    def read(self, layers: Layers, batch_size: int | None) -> tuple[Samples, Translation, Pipeline] | None:
        """None if the loader has to run as it is."""
        try:
            layers.require_known()
            samples = Samples(layers.core.dataset)
            translation = _translate(samples)
            pipeline = self._pipeline_for(samples, translation, layers.core.collate_fn, batch_size)
        except (UnsupportedError, UnknownTransformError) as error:
            reason = " ".join(str(error).split())
            if self._strict:
                raise type(error)(f"gpuloader cannot speed up this loader: {reason} (strict=False runs it)") from error
            self.tell(f"this loader runs as it is, and no faster: {reason}")
            return None
        for note in translation.notes:
            self.tell(note)
        return samples, translation, pipeline

    def current(self, layers: Layers, batch_size: int | None, device: str) -> Recipe | None:
        if not (found := self.read(layers, batch_size)):
            return None
        (samples, translation, pipeline), function, last = found, layers.core.collate_fn, self._recipe
        layout = "NHWC" if self._channels_last and takes_whole_batches(function) else "NCHW"
        as_timm = samples.skips_bad_files and "on_error" not in self._options
        on_error = self._options.get("on_error", "").lower()
        if on_error == "skip" and is_a(function, "timm.data.FastCollateMixup"):
            raise ValueError('FastCollateMixup takes only even batches, which "skip" breaks; pass on_error="replace"')
        if device != "cpu" and batch_size is None and self._options.get("max_memory") is not None:
            raise ValueError("max_memory needs the size of the largest batch; give the batch sampler a batch_size")
        if (settings := (pipeline, layout, batch_size, device, as_timm)) != self._settings:
            options: dict[str, Any] = (
                {"on_error": "replace", "max_errors": _UNLIMITED} if as_timm else {}
            ) | self._options
            loader = TorchLoader(_batched(pipeline, batch_size or 1, layout), device, **options)
            loader.take_over(self.loader)
            self.loader, self._settings, last = loader, settings, None
        same_collate = last and last.collate.function is function
        collate = last.collate if last and same_collate else Collate(function, translation.result, device != "cpu")
        self._recipe = Recipe(samples, translation, layout, collate, self.loader, on_error == "replace")
        return self._recipe

    def tell(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            logging.getLogger("gpuloader").warning("gpuloader: %s", line)

    def _pipeline_for(self, samples: Samples, translation: Translation, collate: Any, size: int | None) -> Pipeline:
        """The same object for as long as nothing changes."""
        try:
            if not self._source or self._source[0].identity != samples.identity:
                self._source, self._pipeline = (samples, samples.source()), None
            if not self._pipeline or self._pipeline[0] != translation:
                files = isinstance(samples.parts[0].images, list)
                ops, source = [*[_AS_PILLOW] * files, *translation.ops], self._source[1]
                self._pipeline = translation, source.map(*ops) if ops else source
        except (TypeError, ValueError) as error:
            raise UnsupportedError(str(error)) from error
        if takes_whole_batches(collate) and translation.result == "pil":
            raise UnsupportedError("its transform returns PIL images, which its collate function does not take")
        if not (only_stacks(collate) or size == 1 or has_fixed_size(self._pipeline[1])):
            raise UnsupportedError("its collate function may get images of different sizes")
        if (size or 1) > MAX_BATCH:
            raise UnsupportedError(f"its batches have more than {MAX_BATCH} samples")
        return self._pipeline[1]


def _translate(samples: Samples) -> Translation:
    first, *others = map(translate, {id(part.transform): part.transform for part in samples.parts}.values())
    if any(other != first for other in others):
        raise UnsupportedError("the parts of its ConcatDataset have different transforms")
    return first


def _batched(pipeline: Pipeline, size: int, layout: str) -> Pipeline:
    """batch() refuses ops that leave the size open, but a script whose files all have one size may use them."""
    single = pipeline.batch(1, layout=layout)
    batching = batching_of(single)
    assert batching
    return with_batching(single, replace(batching, size=size))
