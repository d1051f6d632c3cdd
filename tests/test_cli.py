import re

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import gpuloader as gl
from gpuloader.cli import app
from gpuloader.core import tree
from support import ROOT
from support.processes import python


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda command: command.callback.__name__)
def test_help_describes_each_command(command):
    name, first_words = command.callback.__name__, command.callback.__doc__[:20]
    for result in invoke("--help"), invoke(name, "--help"):
        assert (result.exit_code, first_words in result.stdout) == (0, True)


def test_the_demo_draws_the_same_sheet_on_both_back_ends(tmp_path):
    result = python("-m", "gpuloader", "demo", "--device", "cpu", cwd=tmp_path)
    assert "images/s (0 decoded by Pillow" in result.stdout
    assert invoke("demo", "--device", "cuda", "-o", tmp_path / "[bold]cuda").exit_code == 0
    sheets = [np.asarray(Image.open(path)) for path in tmp_path.glob("*/contact_sheet.png")]
    assert len(sheets) == 2
    assert np.array_equal(*sheets)
    assert sheets[0].std() > 20


@pytest.mark.parametrize(("limit", "images"), [(["--epochs", 2], 46), (["--batches", 1], 16)])
def test_run_shows_progress_and_speed(photo_folder, limit, images):
    options = "--data", photo_folder, "--set", "batch.size=16", "--device=cpu"
    result = invoke("run", ROOT / "configs/imagenet_eval.toml", *options, *limit)
    assert re.match(rf"{images} images in [\d.]+ s on cpu: [\d,]+ images/s", result.stdout)
    assert re.search(r"batches .* (\d)/\1", result.stderr)


def test_explain(photo_folder):
    result = invoke("explain", ROOT / "configs/imagenet_hwcn.toml", "--data", photo_folder, "--set", "batch.size=16")
    assert "float32 (224, 224, 3, 16)" in result.stdout
    assert "9.6 MB a batch" in result.stdout


@pytest.mark.parametrize(("config", "views"), [("amoebanet_eval", 1), ("deit_train", 1), ("simclr_train", 2)])
def test_preview_shows_the_batch_with_normalizing_undone(tmp_path, photo_folder, config, views):
    settings, sheet = ["batch.size=3"], tmp_path / "sheet.png"
    result = invoke("preview", config, "--data", photo_folder, "--set", *settings, "-o", sheet, "--device=cpu")
    assert result.stdout.startswith("Saved 3 samples")
    pipeline = gl.load_config(config, photo_folder, settings)
    first = tree.leaves(next(iter(gl.Loader(pipeline, "cpu")))["image"])[0]
    if "amoebanet" in config:
        expected = first[..., 0] * 0.5 + 0.5
    else:
        expected = first[0].transpose(1, 2, 0) * gl.IMAGENET_STD + gl.IMAGENET_MEAN
    side, pixels = len(expected), np.asarray(Image.open(sheet))
    assert pixels.shape[1] == 3 * views * (side + 6) + 6
    assert np.abs(pixels[6 : 6 + side, 6 : 6 + side] - (255 * expected).clip(0, 255)).max() < 0.51


@pytest.mark.parametrize(
    ("config", "folder", "message"),
    [
        ("absent.toml", ".", "absent.toml"),
        ("imagenet_eval.toml", "[red]absent", "[red]absent' does not exist"),
        ("imagenet_eval.toml", ".", "[red].jpg: the file is empty"),
        ("imagenet_train.toml", ".", "gives no batch"),
    ],
)
def test_errors_are_one_plain_line(tmp_path, config, folder, message):
    (tmp_path / "[red].jpg").touch()
    result = invoke("run", ROOT / "configs" / config, "--data", tmp_path / folder, "--device", "cpu")
    assert result.exit_code == 1
    assert re.fullmatch(f"error: .*{re.escape(message)}.*", result.stderr.splitlines()[-1])
