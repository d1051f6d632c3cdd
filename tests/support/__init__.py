"""What the tests share. Importing it puts the emulator in CuPy's place, unless a real GPU is asked for."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EMULATOR = ROOT / "tests" / "emulator"
DATA = Path(os.environ.get("GPULOADER_TEST_DATA", ROOT.parent / "shared" / "data"))
REAL_GPU = os.environ.get("GPULOADER_TEST_GPU") == "1"

if not REAL_GPU:
    sys.path.insert(0, str(EMULATOR))
