"""A test without its data skips and says what to do, and CI makes that a failure."""

import pytest

from support.processes import python

TESTS = """
import pytest
from support.skips import public_data

@pytest.fixture
def absent():
    return public_data("absent")

def test_with_data():
    assert public_data("present").is_dir()

def test_without_data():
    public_data("absent")

def test_without_a_fixture_s_data(absent):
    pass

@pytest.mark.skip(reason="any other")
def test_marked():
    pass

@pytest.mark.gpu
@pytest.mark.skip(reason="needs a real GPU")
def test_on_a_gpu():
    pass
"""


@pytest.mark.parametrize(
    ("options", "status", "summary"),
    [([], 0, "1 passed, 5 skipped in"), (["--no-skips"], 1, "1 failed, 1 passed, 1 skipped, 3 errors in")],
)
def test_only_a_gpu_test_may_skip_under_no_skips(tmp_path, options, status, summary):
    (tmp_path / "present").mkdir()
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu")
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole_file.py").write_text("import pytest\npytest.importorskip('absent')")
    command = "-m", "pytest", "-p", "support.skips", "-rs", "--continue-on-collection-errors", *options
    settings = {"GPULOADER_TEST_DATA": str(tmp_path), "PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = python(*command, check=False, cwd=tmp_path, **settings)
    assert result.returncode == status
    assert summary in result.stdout.splitlines()[-1]
    assert f'needs {tmp_path / "absent"}; "Test data" in docs/testing.md' in result.stdout
