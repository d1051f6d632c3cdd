"""The process of one row."""

import faulthandler
import importlib.util
import json
import pkgutil
import sys
import traceback

import support  # noqa: F401 (it chooses between CuPy and the emulator)
from gpu_rows.run import NotRun, Run


def main(function, needs, arguments, settings):
    run = Run(**settings)
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(run.seconds_left, 0.01))  # shows where a row hangs
    try:
        if missing := [package for package in needs if not importlib.util.find_spec(package)]:
            raise NotRun(f"{' and '.join(missing)} cannot be imported")
        pkgutil.resolve_name(function)(run, *arguments)
    except NotRun as reason:
        run.write(line=str(reason), not_run=True)
    except Exception as error:
        kind = "" if isinstance(error, AssertionError) and str(error) else f"{type(error).__name__}: "
        if kind or "\n" in str(error):  # a finding of one line speaks for itself
            traceback.print_exc()
        run.say(kind + str(error).strip().partition("\n")[0])
        sys.exit(1)


main(*json.loads(sys.argv[1]))
