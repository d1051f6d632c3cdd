"""Tells a failure of the network or the server, which may pass, from a store's refusal."""

import errno
import os
import re
from collections.abc import Iterator

# The clients' errors go by the names of their classes, so that no client has to be imported.
_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError", "SSLError", "gaierror", "IncompleteRead"),  # Python, and most clients
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError"),  # aiohttp
    *("Timeout", "ChunkedEncodingError", "ContentDecodingError", "ProtocolError"),  # requests, urllib3
    *("HTTPClientError", "IncompleteReadError", "ResponseParserError", "FlexibleChecksumError"),  # botocore
    *("TransportError", "DecodingError", "ChecksumError"),  # httpx, google-auth, gcsfs
}
_CREDENTIAL_ERRORS = re.compile("Credential|Token|RefreshError|PermissionError")
_NO_ROUTE = errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH
# S3 and its kin may send these with status 400.
_BUSY_CODES = re.compile("Throttl|SlowDown|RequestTimeout|RequestLimitExceeded|TooManyRequests")
# No ValueError: clients raise it for a store's refusals, and Parquet's reader would take it for damage.
NOT_THE_STORE = TypeError, LookupError, AttributeError, NameError, AssertionError, ImportError, MemoryError


class StoreError(OSError):
    """The store failed, which says nothing about the data in it."""


class DamagedMemberError(StoreError):
    """The archive opens, but this one file in it does not unpack."""


def may_pass(failure: BaseException) -> bool:
    return any(map(_is_temporary, _causes(failure)))


def _is_temporary(error: BaseException) -> bool:
    status, response = _status(error) or 0, getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return (
        status >= 500
        or status in (408, 429)
        or bool(_BUSY_CODES.search(code or ""))
        or getattr(error, "errno", None) in _NO_ROUTE
        or any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)
    )


def refusal(url: str, failure: BaseException) -> OSError:
    """A missing file can be a bad sample, so nothing else may look like one."""
    causes = list(_causes(failure))
    status = next(filter(None, map(_status, causes)), None)
    if status in (401, 403) or any(_CREDENTIAL_ERRORS.search(type(each).__name__) for each in causes):
        return StoreError(f"{url}: {told(failure)}; check the store's credentials")
    # The client may miss a file of its own, such as a token's.
    missing = isinstance(failure, FileNotFoundError) and os.path.basename(str(failure.filename or "")) in url
    if status == 404 or (missing and not status):
        return FileNotFoundError(f"{url} does not exist")
    return StoreError(f"{url} could not be read: {f'HTTP status {status}, ' if status else ''}{told(failure)}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """s3fs and huggingface_hub wrap their client's error, which alone has the status."""
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:  # requests and httpx, aiohttp, gcsfs
        status = getattr(response, "status_code", 0) or getattr(error, "status", 0) or getattr(error, "code", 0)
    return int(status) if re.fullmatch(r"[1-5]\d\d", str(status)) else None


def told(error: BaseException) -> str:
    return str(error) or type(error).__name__
