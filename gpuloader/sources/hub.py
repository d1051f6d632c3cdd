"""What the client of Hugging Face's Hub needs beyond other stores' clients."""

import functools
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from gpuloader.core import cache, waiting
from gpuloader.core.once import Once
from gpuloader.sources import clients
from gpuloader.sources.store_errors import status_may_pass, timed_out, told
from gpuloader.sources.stored import Stored

Result = TypeVar("Result")

_own = threading.local()
_copies, _once = Counter[Stored](), Once()


def impatiently(request: Callable[[Any], Result], system: Any) -> Result:
    """Its listings have no timeout, and its six tries would multiply with ours.

    The whole process shares its session, so the hooks leave other threads alone.
    """
    from huggingface_hub import get_session

    _own.seconds = clients.timeout()
    hooks = getattr(get_session(), "event_hooks", None)  # before version 1, it is a session of requests
    if hooks and _on_request not in hooks["request"]:
        hooks["response"].append(_on_response)
        hooks["request"].append(_on_request)
    return request(system)


def _on_request(request: Any) -> None:
    if seconds := getattr(_own, "seconds", None):
        waiting.check()
        limits = request.extensions.get("timeout", {})
        request.extensions["timeout"] = limits | {kind: limits.get(kind) or seconds for kind in ("connect", "read")}
        request.extensions.setdefault("trace", _on_step)


def _on_step(name: str, details: dict[str, Any]) -> None:
    """Raises an error that the client does not retry. After a failed connect, it would close the session for all."""
    error = details.get("exception")  # which may be the end of a generator
    if isinstance(error, Exception) and re.search("connect_tcp|start_tls|receive_", name):
        raise (TimeoutError if timed_out(error) else ConnectionError)(told(error))


def _on_response(response: Any) -> None:
    if hasattr(_own, "seconds") and status_may_pass(response.status_code):
        response.raise_for_status()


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


def count_copy(stored: Stored) -> None:
    """A cache that is too small shows only in the speed. A second copy may just mean that it was deleted."""
    _copies[stored] += 1
    if _copies[stored] == 3:
        _once.warn(
            "copies",
            f"{stored.location} was downloaded for the third time, because the cache does not hold all files from "
            f"Hugging Face that are in use; raise {cache.SIZE_VARIABLE}, or read the shards with streaming=True",
        )
