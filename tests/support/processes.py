"""Running Python in a fresh process."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from support import ROOT


def python(*arguments, check=True, cwd=None, **environment):
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not (check and result.returncode), result.stdout[-4000:] + result.stderr[-6000:]
    return result


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def torchrun(ranks, *arguments, **options):
    launch = "--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", *free_ports(1)
    environment = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return python("-m", "torch.distributed.run", *launch, *arguments, **environment, **options)


def together(count, run):
    """The last line of each of `count` processes, as JSON."""
    with ThreadPoolExecutor(count) as pool:
        return [json.loads(result.stdout.splitlines()[-1]) for result in pool.map(run, range(count))]
