"""One GET of a file from some byte to its end, with each store's own client.

fsspec's files make a request for each block, and its `get_file` neither goes on after a drop nor tells the version.
"""

import asyncio
import concurrent.futures
import contextlib
import re
import ssl
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from gpuloader.core import waiting
from gpuloader.sources import clients, hub
from gpuloader.sources.stored import Stored

# Taken from the event loop at a time. Less costs more changes of thread, and more leaves the processor's cache.
_BATCH_BYTES = 1 << 20


class Head(NamedTuple):
    """What an answer tells before its body."""

    start: int
    size: int | None  # of the whole file
    version: dict[str, str]  # with the keys of `Stored.version`


class Receiver(Protocol):
    def begin(self, head: Head) -> None: ...

    def hear(self) -> None: ...

    def take(self, pieces: Iterable[bytes]) -> None: ...


Getter = Callable[[Any, Stored, int, Receiver], None]
_Answer = AsyncGenerator[tuple[Head, Any], None]  # yields once: the head, and a call that reads on


def getter(system: Any) -> Getter | None:
    return {"http": _get_http, "s3": _get_s3, "hf": _get_hub}.get(clients.maker(type(system)))


def _get_http(system: Any, stored: Stored, start: int, receiver: Receiver) -> None:
    if stored.location.startswith("http://") and not clients.is_configured(system):
        _get_unencrypted(stored, start, receiver)
        return

    async def answer() -> _Answer:
        options = system.kwargs | {"headers": dict(system.kwargs.get("headers") or {}) | _asking_from(start)}
        async with (await system.set_session()).get(system.encode_url(stored.location), **options) as response:
            response.raise_for_status()
            yield _head(response.headers), response.content.readany

    _pump(system.loop, answer(), receiver)


def _get_unencrypted(stored: Stored, start: int, receiver: Receiver) -> None:
    """Blocking reads take half the CPU time of the event loop's. Under TLS they take more."""
    import requests

    with requests.Session() as session:
        # As aiohttp has them, which made the other requests. A redirect may lead to TLS.
        session.trust_env, session.verify = False, ssl.get_default_verify_paths().cafile or True
        response = session.get(stored.location, headers=_asking_from(start), stream=True, timeout=clients.timeout())
        with response:
            response.raise_for_status()
            receiver.begin(_head(response.headers))
            response.raw.enforce_content_length = False  # it would drop the last piece, and the receiver counts
            for piece in response.iter_content(_BATCH_BYTES // 2):
                receiver.hear()
                receiver.take([piece])


def _get_s3(system: Any, stored: Stored, start: int, receiver: Receiver) -> None:
    async def answer() -> _Answer:
        bucket, key, version = system.split_path(stored.location)
        options = system.req_kw | ({"VersionId": version} if version else {})
        options |= {"Range": f"bytes={start}-"} if start else {}
        response = await system._call_s3("get_object", Bucket=bucket, Key=key, **options)
        with contextlib.closing(response["Body"]) as body:
            yield _head(response["ResponseMetadata"]["HTTPHeaders"]), lambda: body.read(_BATCH_BYTES)

    _pump(system.loop, answer(), receiver)


def _get_hub(system: Any, stored: Stored, start: int, receiver: Receiver) -> None:
    """Without the client's own retries, which sleep where nothing can end them."""
    from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

    info, url = hub.in_turn(lambda _: (system.info(stored.location), system.url(stored.location)), system)
    session: Any = get_session()
    options = {"headers": build_hf_headers(token=system.token) | _asking_from(start), "timeout": clients.timeout()}
    is_httpx = callable(session.stream)
    with session.stream("GET", url, **options) if is_httpx else session.get(url, stream=True, **options) as response:
        hf_raise_for_status(response)
        # The Hub names a large file by its SHA-256 as it redirects. The answer from there has an ETag of its own.
        tags = [each.headers.get("x-linked-etag") for each in (*response.history, response)]
        tag = bare(next(filter(None, tags), None) or response.headers.get("etag", ""))
        is_listed = tag and tag in (info.get("blob_id"), (info.get("lfs") or {}).get("sha256"))
        version = ({"ETag": tag} if tag else {}) | ({"blob_id": info["blob_id"]} if is_listed else {})
        receiver.begin(_head(response.headers)._replace(version=version))
        for piece in response.iter_bytes() if is_httpx else response.iter_content(_BATCH_BYTES // 4):
            receiver.hear()
            receiver.take([piece])


def _asking_from(start: int) -> dict[str, str]:
    return {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})


def _head(headers: Mapping[str, str]) -> Head:
    version = {key: bare(value) for key in ("ETag", "Last-Modified") if (value := headers.get(key.lower()))}
    if part := re.match(r"bytes[ =](\d+)-\d+/(\d+)?", headers.get("content-range", "")):
        return Head(int(part[1]), int(part[2]) if part[2] else None, version)
    length = headers.get("content-length", "")
    is_size = length.isdecimal() and headers.get("content-encoding", "") in ("", "identity")
    return Head(0, int(length) if is_size else None, version)


def bare(tag: str) -> str:
    """Listings and answers differ in how they quote an ETag."""
    return tag.removeprefix("W/").strip('"')


def _pump(loop: asyncio.AbstractEventLoop, answer: _Answer, receiver: Receiver) -> None:
    """The loop reads and this thread writes, so that a slow disk holds up no other request."""
    batches: asyncio.Queue[Head | list[bytes] | None] = asyncio.Queue(2)

    async def read() -> None:
        pieces: list[bytes] = []
        try:
            async with contextlib.aclosing(answer):
                head, read_piece = await anext(answer)
                # This does not wait. aiohttp drops what it has buffered once it finds the connection broken.
                batches.put_nowait(head)
                size = 0
                while piece := await read_piece():
                    receiver.hear()
                    pieces.append(piece)
                    if (size := size + len(piece)) >= _BATCH_BYTES:
                        await batches.put(pieces)
                        pieces, size = [], 0
        except Exception as error:
            errors.append(error)
        await batches.put(pieces)
        await batches.put(None)

    errors: list[Exception] = []
    reading = asyncio.run_coroutine_threadsafe(read(), loop)
    try:
        while (batch := _on_loop(loop, batches.get())) is not None:
            if isinstance(batch, Head):
                receiver.begin(batch)
            else:
                receiver.take(batch)
    finally:
        reading.cancel()
    if errors:
        raise errors.pop()


def _on_loop(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, Any]) -> Any:
    future = asyncio.run_coroutine_threadsafe(call, loop)
    try:
        while True:
            with contextlib.suppress(concurrent.futures.TimeoutError):
                return future.result(waiting.TICK)
            waiting.check()
    finally:
        future.cancel()
