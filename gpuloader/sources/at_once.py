"""Many calls that mostly wait, so more run than there are cores."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from gpuloader.core import waiting
from gpuloader.core.outcome import Outcome
from gpuloader.errors import UnusableImageError

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_AT_ONCE = 16


def at_once(function: Callable[[Item], Result], items: Sequence[Item], most: int = REQUESTS_AT_ONCE) -> list[Result]:
    """Results in order. The first failure cancels the rest, and so does whatever ends the caller's own waits."""
    if len(items) < 2:
        return list(map(function, items))
    ended, stopped = waiting.condition(), False

    def run(item: Item) -> Result:
        waiting.check()
        return function(item)

    def serve() -> None:
        waiting.give_up_when(lambda: stopped or ended())
        with contextlib.suppress(IndexError):
            while True:
                pending.popleft().run()

    outcomes = [Outcome(run, item) for item in items]
    pending, threads = deque(outcomes), []
    try:
        for _ in range(min(most, len(items))):
            # A daemon, since Python waits for other threads before it calls what ends the epoch.
            (thread := threading.Thread(target=serve, name="gpuloader-store", daemon=True)).start()
            threads.append(thread)
            if not pending:
                break
        return [outcome.result() for outcome in outcomes]
    except BaseException as error:
        # The batch's next try needs the shards that are on their way.
        stopped = not isinstance(error, UnusableImageError)
        raise
    finally:
        pending.clear()
        for thread in threads:
            thread.join()
