"""Running Python in a fresh process."""

import os
import subprocess
import sys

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
