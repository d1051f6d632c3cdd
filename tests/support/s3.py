"""An S3 server on loopback that counts what it sends, lists two names a page, and fails on request."""

import contextlib
import logging
import socket
import threading

import boto3
import pytest
from moto.s3.models import s3_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from gpuloader.sources import remote
from support.store import point_s3_at


class Server:
    def __init__(self):
        self._moto, self._lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
        self.reset()

    def reset(self):
        self.requests = self.sent = self.pages = self.dropped = 0
        self.drops = lambda path: False
        self.refuses = lambda: None  # or a status, and S3's code for it
        self.serves_ranges = True

    def __call__(self, request, respond):
        listing = "list-type" in request["QUERY_STRING"]
        if listing:
            request["QUERY_STRING"] += "&max-keys=2"
        if not self.serves_ranges:
            request.pop("HTTP_RANGE", None)
        with self._lock:
            refusal = self.refuses()
            self.requests += bool(refusal)
        if refusal:
            text = f"<Error><Code>{refusal[1]}</Code><Message>Refused</Message></Error>"
            yield from Response(text, refusal[0], mimetype="application/xml")(request, respond)
            return
        with self._lock:
            body = b"".join(self._moto(request, respond))
            download = request["REQUEST_METHOD"] == "GET" and not listing
            drop = download and self.drops(request["PATH_INFO"])
            self.requests += 1
            self.pages += listing
            self.sent += download * len(body)
            self.dropped += drop
        yield body[: len(body) // 2] if drop else body
        if drop:
            request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)

    def upload(self, key, data):
        self.client.put_object(Bucket="data", Key=key, Body=data, ACL="public-read")


@contextlib.contextmanager
def serving():
    s3_backends.reset()  # moto keeps its buckets for the whole process
    server = Server()
    http = make_server("127.0.0.1", 0, server, threaded=True)
    server.url = f"http://127.0.0.1:{http.port}"
    thread = threading.Thread(target=http.serve_forever)
    with pytest.MonkeyPatch.context() as patch:
        point_s3_at(server.url, patch)
        patch.setenv("AWS_MAX_ATTEMPTS", "1")  # so that the retries under test are ours
        patch.setattr(remote, "FIRST_PAUSE", 0.001)
        patch.setattr(logging.getLogger("werkzeug"), "disabled", True)
        thread.start()
        try:
            server.client = boto3.Session().client("s3", endpoint_url=server.url)
            server.client.create_bucket(Bucket="data")
            yield server
        finally:
            http.shutdown()
            thread.join()
            remote._file_system.cache_clear()
