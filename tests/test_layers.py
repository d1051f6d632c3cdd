"""What the import contract in pyproject.toml cannot say."""

import ast
import re

import gpuloader as gl
from gpuloader.loader.plugin import PluginLoader
from support import ROOT


def test_plugins_use_no_private_member_of_a_loader_or_a_pipeline():
    loader = PluginLoader(pipeline := gl.range(1), "cpu")
    private = {name for each in (loader, loader.cursor, pipeline) for name in dir(each) if re.match("_[a-z]", name)}
    assert {"_definition", "_engine"} <= private
    for path in (ROOT / "gpuloader" / "plugins").rglob("*.py"):
        attributes = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute))
        assert not private & {node.attr for node in attributes if ast.unparse(node.value) != "self"}, path


def test_the_architecture_page_names_files_that_exist():
    files = [
        f"/{path.relative_to(ROOT)}" for name in ("gpuloader", "kernels", "tests") for path in (ROOT / name).rglob("*")
    ]
    named = re.findall(r"`([\w/]+\.(?:py|cu))`", (ROOT / "docs" / "architecture.md").read_text())
    assert len(named) > 40
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
