import contextlib
import json
import tempfile
from pathlib import Path

from golden.cases import cases, write_data
from golden.digests import run_digests, signatures
from support.shards import write_all

with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
    groups = cases(write_data(Path(name)), write_all(Path(name)))
    runs = {group: {case: run_digests(each, "cpu") for case, each in own.items()} for group, own in groups.items()}
    listed = {call: ", ".join(parameters) for call, parameters in signatures().items()}
    print(json.dumps(runs | {"signatures": listed}, indent=1))
