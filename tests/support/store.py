"""A server on loopback that speaks plain HTTP, enough of S3, and enough of Hugging Face's Hub. It fails on request."""

import contextlib
import hashlib
import http.server
import json
import os
import re
import socket
import threading
import time
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import fsspec.config
import pytest

from gpuloader.sources import attempts, remote

SCHEMES = "http", "s3", "hf"
_REPOSITORY = "datasets/someone/pictures"


class Request(NamedTuple):
    kind: str  # "body", "head", or the Hub's "repository", "tree" and "resolve"
    name: str
    headers: dict
    time: float
    port: int  # the client's


class Fault(NamedTuple):
    status: int = 0
    headers: tuple = ()
    after: int | None = None  # the bytes of the body that come before the connection ends
    stalls: bool = False  # before it ends; without `after`, before any answer
    admits: bool = False  # whether the headers promise only those bytes


class Store(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.files, self.requests = f"http://127.0.0.1:{self.server_port}", {}, []
        self.fault = lambda request: None
        self.serves_ranges = self.tells_versions = True
        self.stalled, self.ended, self.connections = threading.Semaphore(0), threading.Event(), []

    def put(self, name, data):
        self.files[name] = data, hashlib.sha256(data).hexdigest()

    def url(self, scheme, name):
        return {"http": f"{self.address}/data", "s3": "s3://data", "hf": f"hf://{_REPOSITORY}"}[scheme] + f"/{name}"

    def asked(self, kind):
        return [request for request in self.requests if request.kind == kind]

    def fails(self, *faults, kind="body"):
        """The next requests of this kind."""
        left = iter(faults)
        self.fault = lambda request: next(left, None) if request.kind == kind else None

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        store, path = self.server, unquote(urlsplit(self.path).path)
        if path.startswith("/api/"):
            kind = "tree" if "/tree/" in path else "repository"
        else:
            kind = "resolve" if "/resolve/" in path else "head" if self.command == "HEAD" else "body"
        name = path.rpartition("/")[2]
        request = Request(kind, name, dict(self.headers), time.monotonic(), self.client_address[1])
        store.requests.append(request)
        fault = store.fault(request) or Fault()
        if fault.stalls and fault.after is None:
            return self._end(fault)
        if fault.status:
            return self._send(fault.status, dict(fault.headers), b"<Error><Code>Refused</Code></Error>")
        if kind == "repository":
            return self._send(200, {}, json.dumps({"id": _REPOSITORY.partition("/")[2]}).encode())
        if kind == "tree":
            return self._send(200, {}, json.dumps([_entry(name, *file) for name, file in store.files.items()]).encode())
        if name not in store.files:
            return self._send(404, {"X-Error-Code": "EntryNotFound"}, b"<Error><Code>NoSuchKey</Code></Error>")
        data, tag = store.files[name]
        if kind == "resolve":
            return self._send(302, {"Location": f"{store.address}/data/{name}", "X-Linked-ETag": f'"{tag}"'}, b"")
        self._send_file(memoryview(data), {"ETag": f'"{tag[:32]}"'} if store.tells_versions else {}, fault)

    do_HEAD = do_GET

    def _send_file(self, data, headers, fault):
        start, end = 0, len(data)
        if span := self.server.serves_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(span[1]), min(int(span[2] or end) + 1, end)
            if start >= end:
                return self._send(416, {}, b"<Error><Code>InvalidRange</Code></Error>")
        if fault.admits:
            end = start + fault.after
        if span or fault.admits:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        self._send(206 if span or fault.admits else 200, headers, data[start:end], fault.after)
        if fault.after is not None and not fault.admits:
            self._end(fault)

    def _send(self, status, headers, body, most=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:most])

    def _end(self, fault):
        self.close_connection = True
        if fault.stalls:
            self.server.stalled.release()
            self.server.ended.wait(120)


def _entry(name, data, tag):
    large = {"oid": tag, "size": len(data), "pointerSize": 130}
    return {"type": "file", "path": name, "size": len(data), "oid": tag[-40:], "lfs": large}


def point_s3_at(address, patch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": address,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        patch.setenv(name, value)


def _point_the_hub_at(address, patch):
    from huggingface_hub import constants, get_session

    def stay_here(request):
        assert str(request.url).startswith(f"{address}/"), f"{request.url} is not the mock's"

    hooks = get_session().event_hooks
    patch.setitem(hooks, "request", [stay_here, *hooks["request"]])
    patch.setitem(hooks, "response", list(hooks["response"]))
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    patch.setattr(constants, "ENDPOINT", address)
    patch.setattr(constants, "HF_HUB_OFFLINE", False)
    patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    patch.setitem(fsspec.config.conf, "hf", {"endpoint": address, "token": "hf_dummy"})


@contextlib.contextmanager
def serving():
    """All three schemes lead to it meanwhile."""
    with Store() as store, pytest.MonkeyPatch.context() as patch:
        point_s3_at(store.address, patch)
        _point_the_hub_at(store.address, patch)
        patch.setattr(remote, "FIRST_PAUSE", 0.001)
        patch.setattr(attempts, "_warned", {})
        remote._file_system.cache_clear()
        (thread := threading.Thread(target=store.serve_forever, args=(0.01,))).start()
        try:
            yield store
        finally:
            store.ended.set()
            store.shutdown()
            thread.join()
            for connection in store.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            remote._file_system.cache_clear()
