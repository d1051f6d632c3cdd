"""`make gpu-check`: everything that only a real GPU can tell. It installs nothing and needs no network."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("GPULOADER_TEST_DATA", ROOT.parent / "shared" / "data"))
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
TOUR = [sys.executable, "-m", "support.exercise", "cuda", "0", "40"]
HAS_CUDA = {
    "tensorflow": "import tensorflow; assert tensorflow.test.is_built_with_cuda()",
    "jax": "import jax; jax.devices('gpu')",
}
BACK_END = ["imagenet", "decoding", "ops", "bad_files", "sources", "loader", "memory_cap", "sanitizers"]
BACK_END += ["arrays", "functions", "finishing", "presets", "replacing"]


def checks():
    """Name, the module or program that it needs, and command."""
    tests = [f"tests/test_{name}.py" for name in BACK_END]
    yield "back end", "torchvision", [*PYTEST, *tests, "-k", "not cpu- and not [cpu]"]
    yield "effects", "timm", [*PYTEST, "tests/test_effects.py", "-k", "cuda and not tensorflow"]
    yield "slow consumer", "pytest", [*PYTEST, "tests/test_slow_consumer.py"]
    yield "PyTorch", "torch", [*PYTEST, "tests/test_torch.py"]
    yield "TensorFlow", "tensorflow", [*PYTEST, "tests/test_tensorflow.py"]
    yield "JAX", "jax", [*PYTEST, "tests/test_jax.py"]
    for tool in "memcheck", "racecheck", "synccheck":
        yield tool, "compute-sanitizer", ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *TOUR]
    throughput = [sys.executable, "-m", "benchmarks.throughput", DATA / "imagenet200"]
    yield "throughput", "cupy", throughput
    yield "sweep", "cupy", [*throughput, "--sweep"]


def run(need, command, environment):
    if not (shutil.which(need) if "-" in need else importlib.util.find_spec(need)):
        return "not run", f"{need} is not installed"
    if need in HAS_CUDA and subprocess.run([sys.executable, "-c", HAS_CUDA[need]], capture_output=True).returncode:
        return "not run", f"this {need} is built without CUDA"
    last = ""
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            last = line.strip("= \n") or last
    return "FAILED" if process.returncode else "ok", last


def find_card(environment):
    code = "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())"
    found = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"gpu-check needs CuPy and a GPU: {found.stderr.strip().splitlines()[-1]}")
    return found.stdout.strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="CHECK", help="run just these rows of the table")
    only, names = parser.parse_args().only, [name for name, _, _ in checks()]
    if unknown := set(only) - set(names):
        parser.error(f"{', '.join(unknown)}: no such check; choose from {', '.join(names)}")
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"GPULOADER_TEST_GPU": "1", "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    card = find_card(environment)
    if not (DATA / "imagenet200").is_dir():
        sys.exit(f"gpu-check finds no imagenet200 in {DATA}; set GPULOADER_TEST_DATA (see docs/testing.md)")

    rows = []
    for name, need, command in checks():
        if name in (only or names):
            print(f"\n--- {name}", flush=True)
            began = time.monotonic()
            rows.append((name, *run(need, command, environment), time.monotonic() - began))
    print(f"\n{card}")
    for name, verdict, detail, seconds in rows:
        print(f"{name:<14} {verdict:<8} {seconds:4.0f} s  {detail[:120]}")
    sys.exit(any(verdict == "FAILED" for _, verdict, _, _ in rows))


if __name__ == "__main__":
    main()
