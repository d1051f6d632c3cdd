"""Tells a failure of the network or the server, which may pass, from a store's refusal."""

import contextlib
import datetime
import email.utils
import errno
import os
import re
from collections.abc import Iterator
from typing import Any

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
# As in `RateLimit: "api";r=0;t=55`: no requests remain for 55 seconds.
_SPENT_LIMIT = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")
# No ValueError: clients raise it for a store's refusals, and Parquet's reader would take it for damage.
NOT_THE_STORE = TypeError, LookupError, AttributeError, NameError, AssertionError, ImportError, MemoryError


class StoreError(OSError):
    """The store failed, which says nothing about the data in it."""


class NoRangesError(StoreError):
    """It answered a request for a range with the whole file."""


class DamagedMemberError(StoreError):
    """The archive opens, but this one file in it does not unpack."""


def may_pass(failure: BaseException) -> bool:
    return any(map(_is_temporary, _causes(failure)))


def status_may_pass(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def _is_temporary(error: BaseException) -> bool:
    return (
        status_may_pass(_status(error) or 0)
        or bool(_BUSY_CODES.search(_code(error)))
        or getattr(error, "errno", None) in _NO_ROUTE
        or any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)
    )


def is_busy(failure: BaseException) -> bool:
    codes = (_code(error) for error in _causes(failure))
    return status_of(failure) in (429, 503) or any(_BUSY_CODES.search(code) and "Timeout" not in code for code in codes)


def timed_out(failure: BaseException) -> bool:
    return any("Timeout" in kind.__name__ for error in _causes(failure) for kind in type(error).__mro__)


def asked_pause(failure: BaseException) -> float:
    """The seconds after which the store wants to be asked again, or 0 if it does not tell."""
    headers = {name.lower(): value for error in _causes(failure) for name, value in _headers(error).items()}
    after, pauses = headers.get("retry-after", "").strip(), [0.0]
    if re.fullmatch(r"\d+(\.\d+)?", after):
        pauses.append(float(after))
    elif then := _date(after):  # by the server's clock, since ours may differ
        pauses.append((then - (_date(headers.get("date", "")) or datetime.datetime.now(datetime.UTC))).total_seconds())
    # Its seconds may be rounded down.
    return max(pauses + [float(seconds) + 1 for seconds in _SPENT_LIMIT.findall(headers.get("ratelimit", ""))])


def _date(text: str) -> datetime.datetime | None:
    with contextlib.suppress(ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(text)
        return date if date.tzinfo else date.replace(tzinfo=datetime.UTC)
    return None


def refusal(url: str, failure: BaseException) -> OSError:
    """A missing file can be a bad sample, so nothing else may look like one."""
    causes, status = list(_causes(failure)), status_of(failure)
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


def status_of(failure: BaseException) -> int | None:
    return next(filter(None, map(_status, _causes(failure))), None)


def _code(error: BaseException) -> str:
    response = getattr(error, "response", None)
    return (response.get("Error", {}).get("Code") or "") if isinstance(response, dict) else ""


def _headers(error: BaseException) -> Any:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return getattr(response, "headers", None) or getattr(error, "headers", None) or {}  # requests and httpx, aiohttp


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:  # requests and httpx, aiohttp, gcsfs
        status = getattr(response, "status_code", 0) or getattr(error, "status", 0) or getattr(error, "code", 0)
    return int(status) if re.fullmatch(r"[1-5]\d\d", str(status)) else None


def told(error: BaseException) -> str:
    return str(error) or type(error).__name__
