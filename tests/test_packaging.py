"""The wheel and a git URL, installed and run as a user would: outside the checkout, with no compiler."""

import os
import shutil
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from support import ROOT

# With no index and no build isolation, these tests need no network. `make image-check` resolves the dependencies.
OFFLINE = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
# Root ignores file modes until it gives up its capabilities.
UNPRIVILEGED = (shutil.which("setpriv"), "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert not (check and result.returncode), result.stdout[-4000:] + result.stderr[-6000:]
    return result


class User:
    """A home, a working folder and a fresh environment that borrows this one's dependencies."""

    def __init__(self, folder):
        self.home, self.work, self.prefix = folder / "home", folder / "work", folder / "venv"
        self.home.mkdir()
        self.work.mkdir()
        venv.create(self.prefix, symlinks=True)
        (self.prefix / "bin" / "git").symlink_to(shutil.which("git"))
        [self.packages] = self.prefix.glob("lib/python*/site-packages")
        # A folder named in a .pth file has its own .pth files ignored, and with them the editable checkout.
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(self, *command, **options):
        return run(*command, cwd=self.work, env={"PATH": str(self.prefix / "bin"), "HOME": str(self.home)}, **options)

    def pip(self, verb, *arguments):
        self.run("python", "-m", "pip", verb, *OFFLINE, *arguments)

    def install(self, what):
        self.pip("install", "--ignore-installed", what)
        found = self.run("python", "-c", "import importlib.util as u; print(u.find_spec('gpuloader').origin)").stdout
        assert Path(found.strip()).is_relative_to(self.packages)

    def gpuloader(self, *arguments):
        return self.run(*UNPRIVILEGED, "gpuloader", *arguments)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the checkout, since building writes beside the files."""
    copy, made = tmp_path_factory.mktemp("repository"), (".*", "__pycache__", "*.egg-info", "build", "dist", "*-demo")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(*made), dirs_exist_ok=True)
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for step in ("init",), ("add", "--all"), ("commit", "--message=Copy"):
        run(*git, *step, cwd=copy, env={"PATH": os.environ["PATH"]})
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    builder = User(tmp_path_factory.mktemp("builder"))
    builder.pip("wheel", repository)
    [built] = builder.work.glob("*.whl")
    return built


def test_the_wheel_holds_the_package_and_nothing_else(wheel, repository):
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}
    sources = *repository.glob("gpuloader/**/*.py"), *repository.glob("kernels/*"), *repository.glob("configs/*")
    expected = {
        f"gpuloader/{path.relative_to(repository).as_posix().removeprefix('gpuloader/')}": path.read_bytes()
        for path in (*sources, repository / "gpuloader" / "py.typed")
    }
    assert {Path(name).suffix for name in packed} >= {".py", ".cu", ".cuh", ".toml", ".typed"}
    assert sorted(packed) == sorted(expected)
    assert packed == expected


def test_a_git_url_installs_what_the_wheel_holds(repository, wheel, tmp_path):
    user = User(tmp_path)
    user.install(f"git+{repository.as_uri()}")
    with zipfile.ZipFile(wheel) as archive:
        for name in filter(lambda name: name.startswith("gpuloader/"), archive.namelist()):
            assert (user.packages / name).read_bytes() == archive.read(name), name
    assert "batch" in user.gpuloader("explain", "amoebanet_synthetic").stdout


@pytest.mark.exhaustive
def test_a_git_url_installs_and_runs_the_demo(repository, tmp_path):
    user = User(tmp_path)
    user.install(f"git+{repository.as_uri()}")
    assert "compiling" in user.gpuloader("demo").stderr
    assert (user.work / "gpuloader-demo" / "contact_sheet.png").stat().st_size
    assert "compiling" not in user.gpuloader("demo", "-o", "again").stderr


def test_the_wheel_runs_the_demo_with_a_read_only_install_and_home(wheel, tmp_path):
    user = User(tmp_path)
    user.install(wheel)
    before = sorted(user.prefix.rglob("*"))
    run("chmod", "-R", "a-w", user.prefix, user.home)
    try:
        for folder in user.home, user.packages / "gpuloader":
            attempt = user.run(*UNPRIVILEGED, "python", "-c", f"open({str(folder / 'probe')!r}, 'w')", check=False)
            assert "PermissionError" in attempt.stderr
        messages = user.gpuloader("demo").stderr
    finally:
        run("chmod", "-R", "u+w", user.prefix, user.home)
    assert (user.work / "gpuloader-demo" / "contact_sheet.png").stat().st_size
    assert "set NUMBA_CACHE_DIR" in messages
    # This is the real CuPy, which makes its cache folder on import.
    assert "fails to import" not in messages
    assert "is not installed" not in messages
    assert sorted(user.prefix.rglob("*")) == before
    assert not any(user.home.iterdir())
