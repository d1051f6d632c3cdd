import json

from support.processes import python

JOB = """
import json, os, signal, sys
import gpuloader as gl

loader = gl.Loader(gl.range(100).batch(2), "cpu")
batches = iter(loader)
next(batches)
if not (child := os.fork()):
    signal.alarm(60)
    try:
        list(batches)
    except RuntimeError as error:
        print(json.dumps([str(error), len(list(loader))]))
    sys.exit()
print(json.dumps([os.waitpid(child, 0)[1], [batch.tolist() for batch in batches]]))
"""


def test_a_child_is_told_why_it_cannot_go_on_and_can_start_anew():
    (message, anew), (status, rest) = map(json.loads, python("-c", JOB).stdout.splitlines())
    assert "before the process was forked" in message and "iter(loader)" in message
    assert (anew, status, rest) == (50, 0, [[row, row + 1] for row in range(2, 100, 2)])
