"""Raises KeyboardInterrupt at each point of a pass in turn, and prints how many there were.

Python looks for signals as a function begins and as a built-in one returns, which is where a profiler is called too.
"""

import faulthandler
import itertools
import sys

import gpuloader as gl
from support import EMULATOR
from support.running import loader_threads, plain


def interrupted(loader, point):
    """Whether the pass had that many points."""
    points, reached = itertools.count(), []

    def strike(frame, event, _):
        # The emulator stands for compiled code.
        counts = event in ("call", "c_return") and not frame.f_code.co_filename.startswith(str(EMULATOR))
        if counts and next(points) == point:
            reached.append(point)
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        for _ in loader:
            pass
        sys.setprofile(None)
    except KeyboardInterrupt:
        assert not loader_threads(), point
    return bool(reached)


def main(device, *files):
    pipeline = gl.image_files(files).map(gl.decode(), gl.resize((4, 4))).map(lambda sample: sample).batch(1)
    loader = gl.Loader(pipeline.prefetch(2), device, threads=2)
    expected = plain(loader)
    for point in itertools.count():
        faulthandler.dump_traceback_later(60, exit=True)  # a lock that stays held would hang the next pass
        if not interrupted(loader, point):
            return point
        assert plain(loader) == expected, point


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
