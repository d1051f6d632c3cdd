"""Each example learns the demo's four classes, or the shapes that it draws itself."""

import json
import math
import re
import runpy

import pytest

from gpuloader.cli.shapes import draw_data_set
from support import ROOT
from support.processes import python, torchrun
from support.shards import write_tar
from support.skips import public_data


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    draw_data_set(root := tmp_path_factory.mktemp("shapes"))
    return root


def accuracy(result):
    return float(result.stdout.split("accuracy ")[-1])


@pytest.mark.parametrize("name", ["keras", "hwcn", "jax"])
def test_it_trains(images, name):
    assert accuracy(python(ROOT / "examples" / f"train_{name}.py", images, JAX_NUM_CPU_DEVICES="2")) > 0.6


def test_pytorch_trains_and_resumes(images, tmp_path):
    script = ROOT / "examples" / "train_pytorch.py"
    torchrun(2, script, images, "--epochs", 20, cwd=tmp_path)
    result = torchrun(1, script, images, cwd=tmp_path)
    assert "resuming in epoch 19" in result.stdout
    assert accuracy(result) > 0.6


@pytest.mark.parametrize("flags", [["--gpuloader"], pytest.param([], marks=pytest.mark.exhaustive)], ids=str)
def test_a_script_trains_with_and_without_the_line(images, flags, monkeypatch, capsys):
    """In this process, since importing torchvision takes longer than the training."""
    monkeypatch.setattr("sys.argv", ["train_one_line.py", str(images), "--epochs", "20", *flags])
    loader = runpy.run_path(str(ROOT / "examples" / "train_one_line.py"))["loader"]
    assert not flags or loader.stats()["images"] == 20 * 128
    assert float(capsys.readouterr().out.split("accuracy ")[-1]) > 0.5


@pytest.mark.exhaustive
def test_clip_learns_captions_from_a_stream_and_resumes(images, tmp_path):
    from transformers import BertTokenizer

    paths, words = sorted(images.glob("*/*")), ["a", "drawing", "of", "circle", "square", "star", "triangle"]
    for shard in range(16):
        samples = [(path, f"A drawing of a {path.parent.name}") for path in paths[8 * shard : 8 * shard + 8]]
        write_tar(tmp_path / f"{shard}.tar", [{"__key__": p.stem, "jpg": p.read_bytes(), "txt": t} for p, t in samples])
    (tmp_path / "sizes.json").write_text(json.dumps({f"{shard}.tar": 8 for shard in range(16)}))
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    BertTokenizer(vocabulary).save_pretrained(tmp_path / "tokenizer")
    arguments = ROOT / "examples/train_clip.py", "*.tar", "--tokenizer", "tokenizer"
    torchrun(2, *arguments, "--steps", 100, cwd=tmp_path)
    output = torchrun(1, *arguments, cwd=tmp_path).stdout
    assert "resuming after step 100" in output
    # A guess among 32 has the loss ln 32, and since 8 of them have the same caption, the best has ln 8.
    assert min(map(float, re.findall(r"loss (.*)", output))) < math.log(16)


def losses_and_score(name, *arguments):
    output = python(ROOT / "examples" / f"train_{name}.py", *arguments).stdout
    return [float(loss) for loss in re.findall(r"loss (.*)", output)], float(output.split()[-1])


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "least"), [("detection", 0.5), ("segmentation", 0.6)])
def test_it_learns_where_the_shapes_are(name, least):
    losses, score = losses_and_score(name)
    assert losses[-1] < losses[0] / 2 and score > least


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "paths", "flags"),
    [
        ("detection", ["coco/annotations/instances_train2017.json", "coco/train2017"], []),
        ("segmentation", ["yolo/images/train2017", "yolo/masks/train2017"], ["--classes", 255, "--size", 48]),
    ],
)
def test_its_loss_falls_on_real_data(name, paths, flags):
    (first, last), score = losses_and_score(
        name, *(public_data("dense") / path for path in paths), "--steps=40", *flags
    )
    assert last < first and 0 <= score <= 1
