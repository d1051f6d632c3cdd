import gc
import signal

import pytest

from gpuloader.backends import entry_points
from gpuloader.codecs import deferred
from gpuloader.loader.self_check import require_right_pixels
from support import REAL_GPU, jpegs
from support.photos import write_photos
from support.running import loader_threads
from support.shards import write_all
from support.skips import public_data

pytest_plugins = ["support.skips"]

# These start first, so that no process is left alone with one at the end.
SLOW_FILES = (
    "examples",
    "sanitizers",
    "cpu_kernels",
    "packaging",
    "torch_trainers",
    "torch_frameworks",
    "tensorflow_graphs",
    "nvrtc",
)


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    places = {f"test_{name}": place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    if REAL_GPU:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("emulator")])
        items[:] = [item for item in items if not item.get_closest_marker("emulator")]
    else:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a real GPU; run make gpu-check"))


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    if loader_threads():
        gc.collect()
    assert not loader_threads()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOADER_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GPULOADER_CACHE_GB", raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="session", autouse=True)
def the_user_s_cache_is_left_alone(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPULOADER_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv(entry_points.VARIABLE, "0.004")
        yield


@pytest.fixture(autouse=True)
def remembered():
    """Each test starts in its files' first epoch."""
    (memory := entry_points.memory())[:] = 0
    return memory


@pytest.fixture(scope="session", autouse=True)
def the_gpus_are_checked_beforehand(the_user_s_cache_is_left_alone):
    """Else the check's launches would show in whichever test comes first."""
    for gpu in reversed(range(1 if REAL_GPU else 2)):
        require_right_pixels(gpu)


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("shards"))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """23 real photos in 4 class folders, which need no outside data."""
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def photos(photo_folder):
    return sorted(photo_folder.glob("*/*"))


@pytest.fixture(scope="session")
def class_folder(tmp_path_factory):
    """22 small files of different sizes, each in a class of its own, so that a label tells the file."""
    root = tmp_path_factory.mktemp("classes")
    for index in range(22):
        (folder := root / f"{index:02}").mkdir()
        jpegs.write(folder, [jpegs.encode(jpegs.picture(24 + index, 45 - index, index), orientation=index % 8 + 1)])
    return root


@pytest.fixture(scope="session")
def imagenet():
    paths = sorted(public_data("imagenet200").glob("*/*.JPEG"))
    assert len(paths) == 200
    return paths


@pytest.fixture(scope="session")
def small_files(tmp_path_factory):
    files = [jpegs.encode(jpegs.picture(30 + index, 50 - index, index)) for index in range(11)]
    return jpegs.write(tmp_path_factory.mktemp("small"), files)


@pytest.fixture
def pillow_decodes(monkeypatch):
    """The places of the files that our own decoders of progressive JPEG and PNG have passed on."""
    places, decode = [], deferred.decode_on_host
    monkeypatch.setattr(deferred, "decode_on_host", lambda *given: places.append(given[1]) or decode(*given))
    return places
