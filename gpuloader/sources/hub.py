"""What the client of Hugging Face's Hub needs beyond other stores' clients."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gpuloader.core import waiting
from gpuloader.sources import clients

Result = TypeVar("Result")

_own = threading.local()


def with_timeout(request: Callable[[Any], Result], system: Any) -> Result:
    """Its listings have none. The whole process shares its session, so the hook leaves other threads alone."""
    from huggingface_hub import get_session

    _own.seconds = clients.timeout()
    hooks = getattr(get_session(), "event_hooks", None)  # before version 1, it is a session of requests
    if hooks and _limit not in hooks["request"]:
        hooks["request"].append(_limit)
    return request(system)


def _limit(request: Any) -> None:
    if seconds := getattr(_own, "seconds", None):
        waiting.check()
        limits = request.extensions.get("timeout", {})
        request.extensions["timeout"] = limits | {kind: limits.get(kind) or seconds for kind in ("connect", "read")}


def in_turn(request: Callable[[Any], Result], system: Any) -> Result:
    """It lists a whole folder to describe one file, so threads that ask together would each list it.

    And if the listing is cleared meanwhile, it describes the file without its version.
    """
    # Not for longer, or each thread's timeouts would add to those of all others.
    held = (turn := _turn(os.getpid())).acquire(timeout=clients.timeout())
    try:
        waiting.check()
        return request(system)
    finally:
        if held:
            turn.release()


@functools.cache
def _turn(_process: int) -> threading.Lock:
    return threading.Lock()
