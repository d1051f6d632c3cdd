"""The stores' clients, set up for many requests at once. What the user has configured in fsspec wins."""

import contextlib
import functools
import math
import os
from typing import Any

from gpuloader.sources.store_errors import asked_pause, may_pass, timed_out, told

TIMEOUT_VARIABLE, _DEFAULT_SECONDS = "GPULOADER_STORE_TIMEOUT", "30"
# For 16 batches of 16 requests, and well below the usual limit of 1,024 open files. They are opened only as needed.
CONNECTIONS = 256


def timeout() -> float:
    """The most seconds that a store may send nothing."""
    text = os.environ.get(TIMEOUT_VARIABLE) or _DEFAULT_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"{TIMEOUT_VARIABLE} is {text!r}; set it to a number of seconds, such as {_DEFAULT_SECONDS}")


def maker(kind: type) -> str:
    """Which of the known clients it is, if any. A user can register another class for their protocols."""
    names = {"s3fs.core": "s3", "fsspec.implementations.http": "http", "huggingface_hub.hf_file_system": "hf"}
    return next((names[base.__module__] for base in kind.__mro__ if base.__module__ in names), "")


def is_configured(system: Any) -> bool:
    import fsspec.config

    return bool(fsspec.config.apply_config(type(system), {}))


def connect(protocol: str, seconds: float) -> Any:
    import fsspec.config

    kind = fsspec.get_filesystem_class(protocol)
    options = fsspec.config.apply_config(kind, {})
    if maker(kind) == "s3":
        ours = {"max_pool_connections": CONNECTIONS, "read_timeout": seconds}
        kind, options["config_kwargs"] = _impatient(kind), ours | (options.get("config_kwargs") or {})
    elif maker(kind) == "http":
        options.setdefault("get_client", functools.partial(_http_client, seconds))
    elif maker(kind) == "hf":
        options.setdefault("max_workers", 1)  # its own threads would have no timeout, and hold up the exit
    return kind(**options | {"skip_instance_cache": True})


async def _http_client(seconds: float, **options: Any) -> Any:
    """aiohttp's own timeout is on a request's total time, which is too long for a stall and too short for a shard."""
    import aiohttp

    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds))
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=CONNECTIONS)
    return aiohttp.ClientSession(**options)


@functools.cache
def _impatient(kind: type) -> type:
    """s3fs and botocore each try five times, so one of our attempts would last for 25 timeouts."""

    class Impatient(kind):  # type: ignore[misc]
        retries = 1

        async def get_s3(self, bucket: str | None = None) -> Any:
            client = await super().get_s3(bucket)
            if not vars(client).get("gpuloader_hook"):
                client.meta.events.register_first("needs-retry.s3", _leave_to_us)
                client.gpuloader_hook = True
            return client

    return Impatient


def _leave_to_us(operation: Any, response: Any = None, caught_exception: Any = None, **_: Any) -> None:
    """Ends botocore's retries after a timeout, and where they would come sooner than the store has asked."""
    if caught_exception and timed_out(caught_exception):
        raise ConnectionError(told(caught_exception)) from caught_exception
    if response and response[0].status_code >= 400:
        from botocore.exceptions import ClientError  # type: ignore[import-untyped]

        if may_pass(error := ClientError(response[1], operation.name)) and asked_pause(error):
            raise ConnectionError(told(error)) from error
