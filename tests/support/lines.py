"""Which lines of a module's functions are not executed."""

import contextlib
import inspect
import linecache
import sys
import threading
from pathlib import Path
from unittest import mock

from gpuloader.core.outcome import Outcome


def _function_lines(code):
    if code.co_flags & inspect.CO_OPTIMIZED:  # neither a module nor a class, which ran at import
        yield from (line for _, _, line in code.co_lines() if line)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _function_lines(inner)


@contextlib.contextmanager
def watching(*modules):
    """Yields a list that afterwards holds the lines that ran neither on this thread nor on any that it started."""
    paths, seen, unrun, run = {module.__file__ for module in modules}, set(), [], Outcome.run

    def trace(frame, _event, _argument):
        if frame.f_code.co_filename in paths:
            seen.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

    def traced_run(outcome):  # threading does not know of the threads that shielded() starts
        sys.settrace(trace)
        run(outcome)

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(trace), threading.settrace(trace)
    try:
        with mock.patch.object(Outcome, "run", traced_run):
            yield unrun
    finally:
        sys.settrace(before[0]), threading.settrace(before[1])
    for path in sorted(paths):
        for line in sorted(set(_function_lines(compile(Path(path).read_text(), path, "exec")))):
            if (path, line) not in seen:
                unrun.append(f"{Path(path).name}:{line}: {linecache.getline(path, line).strip()}")
