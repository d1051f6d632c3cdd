"""Runs the epochs of a script's loader: with our kernels if it can, and else as they are."""

import contextlib
import copy
import functools
import logging
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from gpuloader.core import checks
from gpuloader.core.rng import derive
from gpuloader.plugins._fields import Fields
from gpuloader.plugins.torch._devices import DeviceChoice, has_gpu
from gpuloader.plugins.torch._epoch import Epoch, Form, Started
from gpuloader.plugins.torch._known import loaded
from gpuloader.plugins.torch._layers import Layers
from gpuloader.plugins.torch._progress import Point, Progress
from gpuloader.plugins.torch._recipe import Recipe, Recipes
from gpuloader.plugins.torch._sampling import Sampling, peeked

_log = logging.getLogger("gpuloader")


@dataclass
class _Iteration:
    skip: int | None  # from the start of the epoch; None goes on from a restored state
    opened: Any = None  # by iter(): the seed and the indices, or the script's own iterator
    drawn_from: dict[str, Any] = field(default_factory=dict)
    point: Point = field(default_factory=Point)
    started: Started = field(default_factory=Started)
    ended: bool = False


# Each call gives the next batch, or raises StopIteration.
_Calls = Generator[Callable[[], Any], None, None]


class _Batches(Iterator[Any]):
    """Goes on after an error, as PyTorch's iterators do. A generator would end, and drop the rest of the epoch."""

    def __init__(self, calls: _Calls) -> None:
        self._calls = calls

    def __next__(self) -> Any:
        for call in self._calls:
            try:
                return call()
            except StopIteration:
                continue
            except (KeyboardInterrupt, SystemExit):
                self._calls.close()
                raise
        raise StopIteration


class Runner:
    def __init__(
        self, script: Any, device: Any, channels_last: bool, fields: Fields, strict: bool, options: dict[str, Any]
    ) -> None:
        self._wish, self._channels_last, self._fields = str(device).lower(), channels_last, fields
        self._seed = checks.seed("seed", options["seed"]) if "seed" in options else None
        self.recipes = Recipes(channels_last, strict, options)
        self._choices: dict[str, DeviceChoice] = {}
        self._follow(script)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=weakref.WeakSet())

    def for_loader(self, script: Any) -> "Runner":
        """With the same options, for what a framework has made of the script's loader."""
        (other := copy.copy(self))._follow(script)
        return other

    @property
    def device(self) -> torch.device:
        """Where batches arrive. We make none on other accelerators, so those get the CPU's."""
        home = self.layers.device
        return home if self._wish == "auto" and home and home.type != "cuda" else torch.device(self._maker_device())

    def batches(self, skip: int | None = None) -> Iterator[Any]:
        """A DataLoader draws its seed in `iter()` already, and so must we to get its order."""
        run = _Iteration(skip)
        if not (self.progress.restored or skip or self.layers.starts_late):
            self.fast, run.drawn_from = self._read(), self.progress.now()
            run.opened = self._sampling.open() if self.fast else iter(self.layers.script)
        self._running.add(calls := self._run(run, self.fast))
        return _Batches(calls)

    def close(self) -> None:
        for calls in list(self._running):
            calls.close()
        self.recipes.loader.close()

    def _follow(self, script: Any) -> None:
        self.layers = Layers(script)
        self._sampling = Sampling(self.layers)
        self.progress = Progress(self.layers, self._sampling)
        self._running: weakref.WeakSet[_Calls] = weakref.WeakSet()
        self.fast = self._read()
        if not self.fast and self._wish == "auto" and not has_gpu():
            self._choices["auto"] = DeviceChoice("cpu")  # one line has said all that matters
        self._recipe()  # so that a wrong option raises now

    def _read(self) -> bool:
        return self.recipes.read(self.layers, self._sampling.batch_size) is not None

    def _recipe(self) -> Recipe | None:
        return self.recipes.current(self.layers, self._sampling.batch_size, self._maker_device())

    def _maker_device(self) -> str:
        wish, home = self._wish, self.layers.device
        if wish == "auto" and home and home.type != "cuda":
            return "cpu"
        if wish not in self._choices:
            self._choices[wish] = DeviceChoice(wish)
        chosen = self._choices[wish].now()
        return str(home) if wish == "auto" and chosen != "cpu" and home and home.index is not None else chosen

    def _run(self, run: _Iteration, was_fast: bool) -> _Calls:
        # This runs at the first next(). Lightning calls iter() before the hooks that prepare an epoch.
        recipe = self._recipe()
        self.fast, form = recipe is not None, Form(self._destination(), self._channels_last, self._fields)
        if self.fast != was_fast:
            run.opened = None
        with contextlib.ExitStack() as stack:
            if recipe:
                batches = self.layers.around(functools.partial(self._with_kernels, run, recipe, form, stack))
            else:
                batches = self._as_it_is(run, form)
            take = functools.partial(self._take, run, batches, self._length())
            while not run.ended:
                yield take
        self.progress.reached = self.progress.next

    def _destination(self) -> torch.device:
        """A wrapper that moves batches to a GPU still does so if we cannot use that GPU."""
        device, home = self.device, self.layers.device
        return home if self._wish == "auto" and home and device.type == "cpu" else device

    def _length(self) -> int | None:
        try:
            return len(self.layers.script)
        except (TypeError, NotImplementedError):
            return None

    def _take(self, run: _Iteration, batches: Iterator[Any], length: int | None) -> Any:
        """It counts outside any wrapper, since those fetch one batch ahead."""
        try:
            batch = next(batches)
        except StopIteration:
            run.ended = True
            raise
        finally:
            for digest in run.started.passed(run.ended):  # a batch that failed has had its step too
                run.point = run.point._replace(step=run.point.step + 1, digest=digest)
                self._sampling.delivered()
        # Lightning never asks for the end of an epoch, so the last batch ends it.
        self.progress.reached = run.point.following if run.point.step == length else run.point
        return batch

    def _with_kernels(self, run: _Iteration, recipe: Recipe, form: Form, stack: contextlib.ExitStack) -> Iterator[Any]:
        progress, sampling = self.progress, self._sampling
        saved = progress.settled(progress.next)
        skip = saved.step if run.skip is None else run.skip
        with progress.rewound(saved):
            drawn_from = run.drawn_from if run.opened else progress.now()
            seed, indices = run.opened or sampling.open()
            before = sampling.generators() if skip else None
            epoch = Epoch(recipe, self.layers, peeked(indices), skip)
            drew = skip and before != sampling.generators()
        for _ in range(skip if self.layers.spans_epochs else 0):
            sampling.delivered()
        if skip and skip == saved.step:
            same = (
                saved.digest == epoch.digest if saved.rank == sampling.rank else progress.can_rewind(saved) or not drew
            )
            if not same:
                _log.warning(
                    "gpuloader: the sampler does not repeat the saved epoch's order, so after skipping %d batches this "
                    "epoch may repeat or miss samples; to resume exactly, keep the data set and the batch size, give "
                    "each rank its own state, and have the sampler draw from PyTorch's generators or from set_epoch",
                    skip,
                )
        # The sampler of a MultiEpochsDataLoader moves on only when its first batch is asked for.
        start = progress.settled(saved) if self.layers.spans_epochs else saved
        self._begin(run, start._replace(step=skip, digest=epoch.digest, **drawn_from))
        # A seed that each epoch draws anew tells epochs apart, and repeats one after the same torch.manual_seed.
        number = 0 if self._seed is None and sampling.kept_seed is None else start.epoch
        run.started, key = epoch.started, derive(0, number, start.sampler_epoch or 0, sampling.rank)
        made = stack.enter_context(epoch.made(seed if self._seed is None else self._seed, key))
        return map(functools.partial(epoch.finish, form, self._seed is not None), filter(run.started.has_batch, made))

    def _as_it_is(self, run: _Iteration, form: Form) -> Iterator[Any]:
        progress, script = self.progress, self.layers.script
        saved = progress.settled(progress.next)
        with progress.rewound(saved):
            drawn_from = progress.now() if run.opened is None else run.drawn_from
            if run.skip and isinstance(script, torch.utils.data.DataLoader):
                batches = iter(loaded("accelerate.data_loader.skip_first_batches")(script, run.skip))
            else:
                batches = iter(script) if run.opened is None else run.opened
                if skip := saved.step if run.skip is None else run.skip:
                    _log.warning(
                        "gpuloader: to resume a loader that runs as it is, %d batches are loaded and dropped; whether "
                        "its order is that of the saved epoch is not checked",
                        skip,
                    )
                for _ in range(skip):
                    with contextlib.suppress(Exception):  # the saved run has gone past it
                        next(batches)
            batches = peeked(batches)
        self._begin(run, progress.settled(saved)._replace(step=run.skip or saved.step, **drawn_from))
        return map(functools.partial(form.arranged, traced={}), map(form.placed, batches))

    def _begin(self, run: _Iteration, start: Point) -> None:
        run.point, run.opened, self.progress.next = start, None, start.following
