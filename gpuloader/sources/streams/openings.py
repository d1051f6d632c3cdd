"""The shards of a stream that this process has open. Each stays so for as long as someone holds on to it."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from gpuloader.core import waiting
from gpuloader.sources.streams.shard import OpenShard

_RECENT = 16


class Opening:
    """The first thread to ask opens the shard. If it fails or gives up, the next one tries."""

    def __init__(self, open_shard: Callable[[int], OpenShard], number: int) -> None:
        self._open, self._number, self._lock = open_shard, number, threading.Lock()
        self.shard: OpenShard | None = None

    def result(self) -> OpenShard:
        with waiting.holding(self._lock):
            if self.shard is None or self.shard.copy_is_cut():
                self.shard = self._open(self._number)
            return self.shard


class Openings:
    def __init__(self, open_shard: Callable[[int], OpenShard]) -> None:
        self._open, self._process, self._lock = open_shard, os.getpid(), threading.Lock()
        self._held = weakref.WeakValueDictionary[int, Opening]()
        self._recent = deque[Opening](maxlen=_RECENT)  # that no run foresaw, such as a substitute's

    def of(self, number: int, keep: bool = False) -> Opening:
        if self._process != os.getpid():  # the threads that held the locks are the parent's
            vars(self).update(vars(Openings(self._open)))
        with self._lock:
            if (opening := self._held.get(number)) is None:
                self._held[number] = opening = Opening(self._open, number)
                if keep:
                    self._recent.append(opening)
            return opening

    def forget(self) -> None:
        self._recent.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return Openings, (self._open,)
