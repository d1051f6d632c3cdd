"""Tests the lowest version of each dependency that pyproject.toml allows, on the lowest Python.

It installs into `.venv-lowest`, and needs a package index. Further options go to pytest.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".venv-lowest"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
# These hold the project's own tools, which no user installs.
DEVELOPMENT_EXTRAS = "dev", "bench"
# On the tests' mock GPU, the full build would launch its own CUDA kernels.
CPU_BUILDS = {"tensorflow": "tensorflow-cpu"}


class Environment(NamedTuple):
    extras: list[str]
    tools: list[str]  # what the tests themselves import, in any version that fits
    tests: list[str]


# Every environment runs these. They get their own process, since NVRTC before 12.6.2 resets the locale to ASCII.
CUDA_TESTS = [
    "test_doctor.py::test_without_a_gpu_it_says_why_and_checks_the_cpu",
    "test_emulator.py::test_names_constants_and_signatures_are_cupy_s",
    "test_nvrtc.py::test_every_variant_compiles[80]",
]

# The two builds of CuPy cannot be installed together.
ENVIRONMENTS = {
    "cuda12": Environment(
        ["cuda12"],
        ["pip", "cuda-bindings==12.*", "scikit-image", "scikit-learn"],
        [
            "test_cli.py",
            "test_decoding.py",
            "test_progressive.py",
            "test_png.py",
            "test_jit.py::test_another_process_compiles_only_what_is_not_cached",
            "test_bad_files.py",
            "test_packaging.py::test_the_wheel_holds_the_package_and_nothing_else",
        ],
    ),
    "frameworks": Environment(
        [name for name in EXTRAS if name not in ("cuda12", *DEVELOPMENT_EXTRAS)],
        ["cuda-bindings==13.*", "torchvision", "timm", "scipy", "webdataset", "moto[server]", "pandas"],
        [
            "test_ops.py",
            "test_effects.py",
            "test_shards.py",
            "test_stores.py",
            "test_check.py",
            "test_list_layouts.py",
            "test_archives.py",
            "test_coco.py",
            "test_yolo.py",
            "test_target_orientations.py",
            "test_torch.py",
            "test_jax.py",
            "test_tensorflow.py",
            "test_docs.py::test_the_pairs_of_the_migration_page_agree",
        ],
    ),
}


def lowest(requirement):
    """`a>=1.2` and `a==1.2.*` give `a==1.2`."""
    if not (match := re.fullmatch(r"([\w.\[\],-]+)[>=]=(\d+(?:\.\d+)*)(\.\*|,.*)?", requirement)):
        raise ValueError(f"{requirement!r} in pyproject.toml needs a lower bound")
    return f"{CPU_BUILDS.get(match[1], match[1])}=={match[2]}"


def pins(extras):
    everywhere = *PYPROJECT["build-system"]["requires"], *PYPROJECT["project"]["dependencies"]
    return [lowest(each) for group in (everywhere, *map(EXTRAS.get, extras)) for each in group]


def passes(name, options):
    environment, python, uv = ENVIRONMENTS[name], FOLDER / name / "bin" / "python", [sys.executable, "-m", "uv"]
    version = PYPROJECT["project"]["requires-python"].removeprefix(">=")
    print(f"{name}: Python {version},", *pins(environment.extras), flush=True)
    commands = (
        [*uv, "venv", "--quiet", "--clear", "--python", version, FOLDER / name],
        [*uv, "pip", "install", "--quiet", "--python", python, *pins(environment.extras), "pytest", *environment.tools],
        [python, "-m", "pytest", "-q", *options, *environment.tests],
        [python, "-m", "pytest", "-q", *options, *CUDA_TESTS],
    )
    # Another version of Numba would overwrite the checkout's compiled code.
    settings = os.environ | {"NUMBA_CACHE_DIR": str(FOLDER / "numba"), "OMP_NUM_THREADS": "1"}
    return all(subprocess.run(command, cwd=ROOT / "tests", env=settings).returncode == 0 for command in commands)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ENVIRONMENTS, help="test this environment alone")
    arguments, options = parser.parse_known_args()
    if failed := [name for name in ENVIRONMENTS if arguments.only in (None, name) and not passes(name, options)]:
        sys.exit(f"The lowest versions fail in: {', '.join(failed)}")
