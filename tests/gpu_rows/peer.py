"""The process of one peer. It prints the rate of each set-up as a line of JSON, for as long as it is let run."""

import contextlib
import importlib
import json
import os
import sys
import time
import traceback

from benchmarks.job import Job
from benchmarks.throughput import rate, require_shape

MARK = "measured "


def main(module, job, seconds, deadline):
    job, peer = Job(**job), importlib.import_module(f"benchmarks.peers.{module}")
    setups = peer.setups(job)
    for done, setup in enumerate(setups):
        try:
            with contextlib.closing(peer.batches(job, **setup)) as batches:
                require_shape(next(batches), job)
                share = (deadline - time.monotonic()) / (len(setups) - done) / 2
                found = {"setup": setup, "rate": rate(batches, job, min(seconds, max(share, 0.5))), "of": len(setups)}
                print(f"\n{MARK}{json.dumps(found)}", flush=True)
        except Exception:  # another set-up may suit this card
            traceback.print_exc()
    os._exit(0)  # some loaders take seconds to wind down


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
