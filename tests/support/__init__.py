"""What the tests share. Importing it puts the emulator in CuPy's place, unless a real GPU is asked for."""

import importlib.util
import os
import sys
import types
import zlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
EMULATOR = ROOT / "tests" / "emulator"
DATA = Path(os.environ.get("GPULOADER_TEST_DATA", ROOT.parent / "shared" / "data"))
REAL_GPU = os.environ.get("GPULOADER_TEST_GPU") == "1"

if not REAL_GPU:
    sys.path.insert(0, str(EMULATOR))
if not importlib.util.find_spec("isal"):  # the GPU check installs nothing, and zlib has the same interface
    sys.modules["isal"] = types.ModuleType("isal")
    sys.modules["isal"].isal_zlib = zlib
