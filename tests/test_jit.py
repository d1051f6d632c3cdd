"""Compiled code is not taken from the cache once a file that it draws on has changed."""

import ast
import shutil

from gpuloader.core import jit
from support import ROOT
from support.processes import python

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
