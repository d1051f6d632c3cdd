import gc

import pytest

from support import DATA, REAL_GPU, jpegs
from support.running import loader_threads


def pytest_collection_modifyitems(config, items):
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


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def imagenet():
    paths = sorted((DATA / "imagenet200").glob("*/*.JPEG"))
    assert len(paths) == 200, f"the test data is missing from {DATA}; see docs/testing.md"
    return paths


@pytest.fixture(scope="session")
def small_files(tmp_path_factory):
    files = [jpegs.encode(jpegs.picture(30 + index, 50 - index, index)) for index in range(11)]
    return jpegs.write(tmp_path_factory.mktemp("small"), files)
