"""Small files beside the shards, which may well not be there."""

from pathlib import Path

from gpuloader.sources import remote, urls
from gpuloader.sources.machine_errors import explained
from gpuloader.sources.reader import MAX_FILE_BYTES
from gpuloader.sources.streams.count_names import WEB


def uncached(location: str) -> str:
    """A chain's cache would fetch a whole shard for its footer, and keep old counts for good."""
    return (
        location.removeprefix(urls.split(location).caches).removeprefix("file://")
        if urls.is_url(location)
        else location
    )


def query_of(location: str) -> str:
    """With its question mark."""
    return "".join(location.partition("?")[1:]) if "?" in location and uncached(location).startswith(WEB) else ""


def beside(location: str, name: str) -> str:
    return remote.join(remote.parent(uncached(location)), name)


def read_if_there(location: str) -> bytes | None:
    """Only what every rank would find too may count as absence, so a failure that may pass is raised."""
    try:
        with explained(location):
            if not remote.is_url(location):
                return Path(location).read_bytes()
            if urls.split(location).container:
                return remote.read_url(location, MAX_FILE_BYTES)
            return bytes(remote.ask(location, lambda system: system.cat_file(location)))  # opening adds a request
    except (FileNotFoundError, IsADirectoryError):
        return None
    except remote.StoreError as error:
        # S3 answers so for a missing file where listing is not allowed, and for any file that a signature is not for.
        if isinstance(error.__cause__, PermissionError) or getattr(error.__cause__, "status", None) == 403:
            return None
        raise
