"""One rank of a job on a stream. It prints its steps, and its state after each."""

import json
import os
import signal
import sys

import gpuloader as gl
from support.streams import decoded, numbers, stream

job = json.loads(sys.argv[1])
source = stream(job["url"], job["count"], fields=["txt"])
pipeline = decoded(source.shuffle(100)).batch(job["batch"] // job["ranks"])
loader, steps = gl.Loader(pipeline, "cpu", seed=5, rank=job["rank"], world_size=job["ranks"]), []
if job["state"]:
    loader.load_state_dict(job["state"])
for batch in loader:
    steps.append((numbers(batch), loader.state_dict()))
    if len(steps) == job["killed_after"]:
        print(json.dumps(steps), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
print(json.dumps(steps))
