"""An HTTP server on loopback that waits before each answer. Any number names one of a folder's few shards."""

import contextlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def serving(folder: Path, latency: float) -> Iterator[str]:
    """Its URL. It has a process of its own, so that it takes nobody's GIL."""
    with subprocess.Popen(
        [sys.executable, __file__, folder, str(latency)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder: Path, latency: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.shards, self.latency = sorted(folder.glob("*.tar")), latency

    def handle_error(self, *_: Any) -> None:
        """A loader that stops hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: _Server

    def do_GET(self) -> None:
        time.sleep(self.server.latency)
        if not (name := re.fullmatch(r"/(\d+)\.tar", self.path)):
            self.send_error(404)
            return
        shard = self.server.shards[int(name[1]) % len(self.server.shards)]
        size, span = shard.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(span[1]), min(int(span[2] or size) + 1, size)) if span else (0, size)
        self.send_response(206 if span else 200)
        headers = {"Content-Length": str(end - start), "Accept-Ranges": "bytes", "ETag": f'"{name[1]}"'}
        for key, value in (headers | {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if span else headers).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            with shard.open("rb") as file:
                self.connection.sendfile(file, start, end - start)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    http = _Server(Path(sys.argv[1]), float(sys.argv[2]))
    print(http.server_port, flush=True)
    http.serve_forever()
