import re

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from gpuloader.cli import app
from support import DATA, ROOT
from support.processes import python


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_demo_draws_the_same_sheet_on_both_back_ends(tmp_path):
    result = python("-m", "gpuloader", "demo", "--device", "cpu", cwd=tmp_path)
    assert "images/s (0 decoded by Pillow" in result.stdout
    assert invoke("demo", "--device", "cuda", "-o", tmp_path / "[bold]cuda").exit_code == 0
    sheets = [np.asarray(Image.open(path)) for path in tmp_path.glob("*/contact_sheet.png")]
    assert len(sheets) == 2
    assert np.array_equal(*sheets)
    assert sheets[0].std() > 20


@pytest.mark.parametrize(("limit", "images"), [(["--epochs", 2], 400), (["--batches", 1], 128)])
def test_run_shows_progress_and_speed(limit, images):
    result = invoke("run", ROOT / "configs/imagenet_eval.toml", "--data", DATA / "imagenet200", "--device=cpu", *limit)
    assert re.match(rf"{images} images in [\d.]+ s on cpu: [\d,]+ images/s", result.stdout)
    assert re.search(r"batches .* (\d)/\1", result.stderr)


def test_explain():
    result = invoke("explain", ROOT / "configs/imagenet_hwcn.toml", "--data", DATA / "imagenet200")
    assert "float32 (224, 224, 3, 128)" in result.stdout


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
