"""The Python side of a dataset: a loader for each iterator that is being read."""

import itertools
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from gpuloader.core import tree
from gpuloader.core.tree import Tree
from gpuloader.errors import SampleError
from gpuloader.loader.checkpoint import ResumePoint
from gpuloader.pipeline import Pipeline
from gpuloader.plugins._fields import arrange
from gpuloader.plugins.tensorflow._device import TensorFlowLoader, as_tensor, device_name, tensor_specs

# A graph never says that it has dropped an iterator, so older ones are put to rest until they are read again.
_MOST_RUNNING = 4


class Feed:
    """What the iterators of one dataset share. `ranks` has a loader's options for each replica that it feeds."""

    def __init__(
        self,
        pipeline: Pipeline,
        fields: Sequence[str] | None,
        device: str,
        ranks: list[dict[str, Any]],
        distributed: bool = False,
        parent: "Feed | None" = None,
    ) -> None:
        self.pipeline, self.fields, self.device, self.ranks, self._parent = pipeline, fields, device, ranks, parent
        self._idle: list[list[TensorFlowLoader]] = []
        self._first: TensorFlowLoader | None = parent.loader if parent else None
        loaders = self.borrow()
        self.give_back(loaders)
        self.loader: TensorFlowLoader = loaders[0]  # answers questions, whoever has borrowed it
        if distributed and self.loader.drops_samples and ranks[0]["world_size"] > 1:
            raise ValueError(
                'with on_error="skip", replicas could get different numbers of batches; write batch(size, pad=True), '
                'so that "valid" marks the bad samples'
            )
        self.spec, self._distributed = tensor_specs(arrange(self.loader.element_spec, fields), device), distributed
        if distributed and self.loader.definition.batch_settings.pad and tree.is_tuple(self.spec):
            # Under a strategy Keras averages the first batch over the replicas, which booleans do not allow.
            *others, valid = self.spec
            self.spec = (*others, tf.TensorSpec(valid.shape, tf.float32) if valid.dtype == tf.bool else valid)
        self.next_start: ResumePoint = parent.next_start._replace(position=0) if parent else self.loader.cursor.next
        self.latest: Reader | None = None
        self._readers: dict[int, Reader] = {}
        self._keys = itertools.count()

    def with_pipeline(self, pipeline: Pipeline) -> "Feed":
        return Feed(pipeline, self.fields, self.device, self.ranks, self._distributed, self)

    def open(self) -> int:
        """The key of a new reader."""
        if self.latest and self.latest.at_end:
            # Keras never asks for more than the cardinality; it ends an epoch by making the next iterator.
            self.latest = None
        key = next(self._keys)
        self._readers[key] = Reader(self)
        return key

    def reader(self, key: int) -> "Reader":
        return self._readers[key]

    def drop(self, key: int) -> None:
        self._readers.pop(key).rest()

    def rest(self) -> None:
        for reader in list(self._readers.values()):
            reader.rest()

    def close(self) -> None:
        self.rest()
        for loader in itertools.chain(*self._idle):
            loader.close()

    def start_at(self, place: ResumePoint) -> None:
        self.next_start, self.latest = place, None

    def began(self, reader: "Reader", place: ResumePoint) -> None:
        self.latest = reader
        feed: Feed | None = self
        while feed:
            if feed.next_start.epoch <= place.epoch:
                feed.next_start = place.following
            feed = feed._parent
        for older in [each for each in list(self._readers.values()) if each.running][: 1 - _MOST_RUNNING]:
            older.rest()

    def borrow(self) -> list[TensorFlowLoader]:
        try:
            return self._idle.pop()
        except IndexError:
            loaders = [TensorFlowLoader(self.pipeline, self.device, **options) for options in self.ranks]
        for loader in loaders:  # one list of errors, whichever iterator meets them
            self._first = self._first or loader
            loader.share_errors(self._first)
        return loaders

    def give_back(self, loaders: list[TensorFlowLoader]) -> None:
        self._idle[:] = [loaders]


class Reader:
    """One iterator. It takes its epoch at the first read, since Keras makes iterators that it never reads."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._lock = feed, threading.RLock()
        self._place: ResumePoint | None = None
        self._loaders: list[TensorFlowLoader] = []
        self._batches: Iterator[Tree] = iter(())
        self.last_loader = feed.loader

    @property
    def running(self) -> bool:
        return bool(self._loaders)

    @property
    def place(self) -> ResumePoint:
        return self._place or self._feed.next_start

    @property
    def at_end(self) -> bool:
        return bool(self._place and self._place.position and not self._feed.loader.cursor.steps_from(self._place))

    def start_at(self, place: ResumePoint) -> None:
        self.rest()
        self._place = place

    def next(self) -> list[Any]:
        with self._lock:
            if not self._loaders:
                self._start()
            try:
                batch = next(self._batches)
            except BaseException:
                self._place = self._loaders[0].cursor.reached
                self.rest()
                raise
            self._place = self._loaders[0].cursor.reached
        with tf.device(device_name(self._feed.device)):
            return list(tf.nest.flatten(tree.map_leaves(as_tensor, arrange(batch, self._feed.fields), self._feed.spec)))

    def rest(self) -> None:
        """End the threads. A later read goes on from the same place."""
        if self._lock.acquire(blocking=False):  # else it is being read right now
            if self._loaders:
                for loader in self._loaders:
                    loader.cursor.stop()
                self._feed.give_back(self._loaders)
            self._loaders, self._batches = [], iter(())
            self._lock.release()

    def _start(self) -> None:
        self._place = place = self.place
        self._feed.began(self, place)
        self._loaders = self._feed.borrow()
        for loader in self._loaders:
            loader.cursor.move_to(place)
        self._batches, self.last_loader = (
            itertools.chain.from_iterable(zip(*self._loaders, strict=False)),
            self._loaders[0],
        )


class Resumable(tf.train.experimental.PythonState):  # type: ignore[misc]
    """The position as a dict, and as a part of a tf.train.Checkpoint."""

    _feed: Feed

    def _position(self) -> ResumePoint:
        return self._feed.latest.place if self._feed.latest else self._feed.next_start

    def _next_start(self) -> ResumePoint:
        return self._feed.next_start

    def _start_at(self, place: ResumePoint) -> None:
        self._feed.start_at(place)

    @property
    def errors(self) -> list[SampleError]:
        """The `SampleError` of each distinct sample that any iterator has replaced or skipped, as `on_error` says."""
        return self._feed.loader.errors

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that is read next: by a dataset's next iterator, or by this iterator or op.

        Without a call, epochs count up by themselves. Keras does not pass on the `initial_epoch` of `fit`, so call
        this yourself. A call with a just restored state's own epoch keeps that position.

        Args:
            epoch: The epoch's number, from 0 up.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> data = dataset(gl.range(8).shuffle().batch(4))
            >>> data.set_epoch(5)
        """
        self._start_at(self._next_start().in_epoch(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch read, as plain JSON. A dataset gives that of its latest iterator."""
        return self._feed.loader.cursor.save(self._position())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make a dataset's next iterator, or this iterator or op, continue from a saved position, with the saved seed.

        Args:
            state: What `state_dict` returned, on any rank. `Loader.load_state_dict` says what may have changed since.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> before, after = dataset(gl.range(6).batch(2)), dataset(gl.range(6).batch(2))
            >>> after.load_state_dict(before.state_dict())
        """
        self._start_at(self._feed.loader.cursor.read(state))

    def stats(self) -> dict[str, Any]:
        """Return the counts and timings of the latest iterator's loader, with the keys of `Loader.stats`."""
        return (self._feed.latest.last_loader if self._feed.latest else self._feed.loader).stats()

    def close(self) -> None:
        """End the threads of all iterators and free the loaders' memory. Delivered batches stay valid."""
        self._feed.close()

    def serialize(self) -> str:
        """Return `state_dict()` as JSON text. A `tf.train.Checkpoint` calls this when it saves."""
        return json.dumps(self.state_dict())

    def deserialize(self, string_value: str | bytes) -> None:
        """Load a state from JSON text. A `tf.train.Checkpoint` calls this when it restores.

        Args:
            string_value: What `serialize` returned.

        Example:
            >>> from gpuloader.plugins.tensorflow import dataset
            >>> before, after = dataset(gl.range(6).batch(2)), dataset(gl.range(6).batch(2))
            >>> after.deserialize(before.serialize())
        """
        try:
            state = json.loads(string_value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the state {string_value!r:.80} is no JSON; pass what serialize() returned") from error
        self.load_state_dict(state)
