"""The manual's examples run, its links lead somewhere, and it covers the public names."""

import re

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.cli.shapes import draw_data_set
from support import ROOT
from support.reference import assert_same
from support.running import on_host, plain

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    draw_data_set((folder := tmp_path_factory.mktemp("manual")) / "gpuloader-demo" / "images")
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    # "auto" would take the emulator, which is slow.
    monkeypatch.setattr("cupy.emulation.device_count", 0)
    names = {"__name__": __name__}

    def run_page(page):
        for block in blocks(page, "python"):
            exec(compile(block, page.name, "exec"), names)
        return names

    yield run_page
    for value in names.values():
        if not isinstance(value, type) and hasattr(value, "state_dict") and hasattr(value, "close"):
            value.close()
    names.clear()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run(run, page):
    assert run(page)["gl"] is gl


def test_the_config_example_loads(folder):
    (folder / "example.toml").write_text(*blocks(ROOT / "docs" / "configs.md", "toml"))
    assert [view.shape for view in gl.load_config(folder / "example.toml").element_spec["image"]] == [
        (32, 96, 96, 3)
    ] * 2


def dali_batches(definition, count):
    (pipeline := definition(seed=0)).build()
    batches = [[np.array(output.as_tensor()) for output in pipeline.run()] for _ in range(count)]
    return [np.concatenate(field) for field in zip(*batches, strict=True)]


def joined(batches):
    return [np.concatenate(field) for field in zip(*(on_host(batch).values() for batch in batches), strict=True)]


def test_the_pairs_of_the_migration_page_agree(run):
    page = run(ROOT / "docs" / "migrating.md")
    (theirs, their_labels), (ours, labels, valid) = dali_batches(page["dali_eval"], 3), joined(page["eval_loader"])
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert labels[valid].tolist() == their_labels.ravel()[:128].tolist()
    assert np.abs(ours - theirs)[valid].mean() * 255 * 0.226 < 2  # in levels

    theirs, _ = dali_batches(page["dali_train"], 16)
    ours, _ = joined(batch for _ in range(8) for batch in page["train_loader"])
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for statistic in np.mean, np.std:
        assert statistic(ours, dtype=float) == pytest.approx(statistic(theirs, dtype=float), abs=0.1)

    assert plain(gl.Loader(page["numbers"])) == plain(page["tf_numbers"].as_numpy_iterator())
    assert_same(joined(gl.Loader(page["batches"]))[0], np.stack([image for image, _ in page["torch_images"]]))


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for target, _, anchor in re.findall(r"\]\((?!http)([^)#]+)(#([^)]+))?\)", page.read_text()):
            linked = page.parent / target
            assert linked.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_public_name_is_described():
    text = " ".join(page.read_text() for page in PAGES)
    members = (name for owner in (gl.Pipeline, gl.Loader) for name in vars(owner) if name[0] != "_")
    assert [name for name in (*gl.__all__, *gl.presets.__all__, *members) if not re.search(rf"\b{name}\b", text)] == []
