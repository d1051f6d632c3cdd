"""How kernels are compiled and cached. None is taken from the cache once a file that it draws on has changed."""

import ast
import shutil
import zlib

import numba
import pytest

import gpuloader as gl
from gpuloader.backends.cpu.render import render
from gpuloader.backends.cpu.runner import PassRunner
from gpuloader.core import jit, prebuilt
from support import ROOT
from support.processes import python
from support.running import load

_PROBES = {
    "probe": """from gpuloader.core.jit import jit
from gpuloader.near import (
    FAR,
    NEAR,
)


@jit
def total():
    return NEAR + FAR
""",
    "near": "from gpuloader.far import FAR\n\nNEAR = 1\n",
    "far": "FAR = 10\n",
}


def test_editing_an_imported_file_recompiles(tmp_path):
    package = shutil.copytree(ROOT / "gpuloader", tmp_path / "gpuloader", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").write_text("")  # the probes need little of it, and start sooner
    for name, text in _PROBES.items():
        (package / f"{name}.py").write_text(text)

    def run():
        # Without -B, Python's own cache could miss an edit within the same second.
        code = "from gpuloader.probe import total; print(total())"
        result = python("-B", "-c", code, PYTHONPATH=str(tmp_path), cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "jit"))
        return int(result.stdout), "compiling" in result.stderr

    assert [run(), run()] == [(11, True), (11, False)]
    (package / "near.py").write_text(_PROBES["near"].replace("1", "2"))
    assert run() == (12, True)
    (package / "far.py").write_text("FAR = 20\n")
    assert run() == (22, True)


def for_types_only(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def own_imports(node):
    """The package's imports that run with the module, also those under `if` or `try`."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        if "gpuloader" in ast.unparse(node) or getattr(node, "level", 0):
            yield ast.unparse(node)
    elif not isinstance(node, ast.FunctionDef) and not for_types_only(node):
        for child in ast.iter_child_nodes(node):
            yield from own_imports(child)


def test_every_import_stands_where_the_digest_looks(monkeypatch):
    parse, parsed = ast.parse, []
    paths = sorted(ROOT.glob("gpuloader/**/*.py"))
    assert paths
    for path in paths:
        digest = jit._digest.__wrapped__
        with monkeypatch.context() as patch:
            patch.setattr(jit, "_digest", lambda path: "")
            patch.setattr(ast, "parse", lambda text: parsed.append(text) or parse(text))
            digest(path)
        seen = {ast.unparse(statement) for statement in parse(parsed.pop()).body}
        assert set(own_imports(parse(path.read_bytes()))) <= seen, path


_AHEAD = """
import os
from gpuloader.core import ahead
from gpuloader.probe import twice
os.sched_getaffinity, ahead.cgroups.core_limits = lambda _: range({cores}), list
{before}
ahead.compile_ahead(twice, lambda: (0,))
print(ahead.is_under_way(twice.py_func), twice(21), len(twice.stats.cache_misses))
"""


@pytest.fixture
def probed(tmp_path):
    """Runs code beside a copy of the package that has one small kernel."""
    package = shutil.copytree(ROOT / "gpuloader/core", tmp_path / "gpuloader/core")
    (package.parent / "__init__.py").write_text("")
    (package.parent / "probe.py").write_text(
        "from gpuloader.core.jit import jit\n\n\n@jit\ndef twice(x):\n    return 2 * x\n"
    )
    places = {"PYTHONPATH": str(tmp_path), "cwd": tmp_path, "NUMBA_CACHE_DIR": str(tmp_path / "jit")}
    return lambda code: python("-c", code, **places).stdout.split()


def test_another_process_compiles_only_what_is_not_cached(probed):
    assert [probed(_AHEAD.format(cores=2, before="")) for _ in range(2)] == [["True", "42", "0"], ["False", "42", "0"]]


@pytest.mark.parametrize(
    ("cores", "before", "started"),
    [(1, "", False), (2, "ahead.sys.executable = 'false'", True), (2, "ahead.sys.executable = '/none'", False)],
)
def test_without_a_spare_core_or_if_the_other_process_fails_this_one_compiles(probed, cores, before, started):
    assert probed(_AHEAD.format(cores=cores, before=before)) == [str(started), "42", "1"]


def test_what_is_compiled_ahead_is_what_a_batch_needs(small_files):
    pipeline = gl.image_files(small_files).map(gl.decode(), gl.resize((8, 8)), gl.normalize()).batch(4)
    load(pipeline, "cpu")
    arguments = PassRunner(pipeline._definition.ops.passes, "NHWC", 0)._render_arguments()
    assert tuple(map(numba.typeof, arguments)) in render.signatures


@pytest.mark.exhaustive
def test_prebuilt_kernels_spare_every_processor_the_compiling(tmp_path, photo_folder):
    shutil.copytree(ROOT / "gpuloader", tmp_path / "gpuloader", ignore=shutil.ignore_patterns("__pycache__"))
    places = {"PYTHONPATH": str(tmp_path), "cwd": tmp_path}
    python("-m", "gpuloader.cli.prebuild", NUMBA_CACHE_DIR=str(tmp_path / "used"), **places)
    ops = "gl.decode(), gl.random_resized_crop(64), gl.random_flip(), gl.normalize()"
    pipeline = f"gl.image_folder({str(photo_folder)!r}).shuffle().map({ops}).batch(16)"
    expected = zlib.crc32(load(eval(pipeline), "cpu", None, seed=0)[0]["image"])
    levels = list(prebuilt.LEVELS)
    for level in levels[: levels.index(prebuilt.host_level()) + 1]:
        code = f"import zlib, gpuloader as gl; gl.core.prebuilt.host_level = lambda: {level!r}; "
        code += f"print(zlib.crc32(next(iter(gl.Loader({pipeline}, 'cpu', seed=0)))['image']))"
        result = python("-c", code, NUMBA_CACHE_DIR=str(tmp_path / "empty"), **places)
        assert (int(result.stdout), result.stderr) == (expected, "")
