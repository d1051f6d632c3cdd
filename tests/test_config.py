import functools
import re

import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from gpuloader.config import names
from support import ROOT
from support.running import values

MINIMAL = '[source]\nname = "image_files"\npaths = ["a.jpg"]\n'


def test_the_shipped_configs_equal_their_python_form(photo_folder):
    source = gl.image_folder(photo_folder)
    train = source.shuffle().map(gl.decode()).map(gl.random_resized_crop(224)).map(gl.random_flip()).map(gl.normalize())
    evaluate = source.map(gl.decode()).map(gl.resize(256)).map(gl.center_crop(224)).map(gl.normalize())
    expected = {
        "imagenet_train": train.batch(128, drop_remainder=True, layout="NCHW"),
        "imagenet_hwcn": train.batch(128, drop_remainder=True, layout="HWCN"),
        "imagenet_eval": evaluate.batch(128, layout="NCHW"),
    }
    for name, pipeline in expected.items():
        assert gl.load_config(name, photo_folder).explain() == pipeline.explain()


@functools.cache
def annotated(root, split):
    """The data path and the source of each dense recipe, with the files laid out as its configs expect."""
    for path in f"{split}2017/a.jpg", f"images/{split}/a.jpg", f"masks/{split}/a.png":
        (root / path).parent.mkdir(parents=True)
        Image.new("L", (9, 9)).save(root / path)
    for path, text in {
        f"annotations/instances_{split}2017.json": '{"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": []}',
        f"labels/{split}/a.txt": "0 0.5 0.5 0.2 0.2",
        "data.yaml": "{train: images/train, val: images/val, names: [cat]}",
    }.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    coco = root, gl.coco(root / f"annotations/instances_{split}2017.json", root / f"{split}2017")
    pairs = root, gl.image_pairs(root / "images" / split, mask=root / "masks" / split)
    return {
        "ssd": coco,
        "lsj": coco,
        "segmentation": pairs,
        "yolo": (root / "data.yaml", gl.yolo(root / "data.yaml", split)),
    }


def test_a_shipped_config_s_paths_count_from_the_working_folder(tmp_path, monkeypatch):
    annotated(tmp_path, "val")
    monkeypatch.chdir(tmp_path)
    settings = ["source.images=../val2017", "source.mask=val"]
    assert gl.load_config("ssd_eval").paths.tolist() == [f"{tmp_path}/val2017/a.jpg"]
    assert gl.load_config("segmentation_eval", "masks", settings).cardinality == 1


def test_the_names_of_fields_stay_as_they_are_written(tmp_path):
    annotated(tmp_path, "val")
    (config := tmp_path / "own.toml").write_text("""
        source = { Name = "Image-Pairs", Images = "images/val", Mask = "masks/val", Depth-Map = "masks/val" }
        stage = [{ Name = "Targets", Depth-Map = "mask", Mask-Fill = { Depth-Map = 7 } }]""")
    pipeline = gl.load_config(config, settings=["source.Day-2=val2017", "Targets.Day-2=false"])
    assert set(pipeline.element_spec) == {"image", "mask", "Depth-Map", "Day-2"}
    assert repr(pipeline).endswith("targets(Depth-Map='mask', Day-2=None, mask_fill={'Depth-Map': 7})")


def test_every_recipe_s_config_equals_its_preset(tmp_path, photo_folder):
    arrays = {"image": np.zeros((3, 32, 32, 3), np.uint8), "label": np.arange(3)}
    np.savez(tmp_path / "cifar.npz", **arrays)
    sources = {"cifar": (tmp_path / "cifar.npz", gl.from_tensor_slices(arrays)), "synthetic": (None, gl.synthetic(299))}
    stems = {path.stem for path in (ROOT / "configs").iterdir() if "imagenet" not in path.stem}
    assert stems > {f"{preset}_{mode}" for preset in gl.presets.__all__ for mode in ("train", "eval")}
    for preset, _, mode in (name.rpartition("_") for name in stems):
        sources |= annotated(tmp_path, "val" if mode == "eval" else "train")
        data, source = sources.get(preset) or sources.get(mode) or (photo_folder, gl.image_folder(photo_folder))
        expected = getattr(gl.presets, preset)(source, train=mode != "eval")
        assert repr(gl.load_config(f"{preset}_{mode}", data)).replace(").map(", ", ") == repr(expected).replace(
            ").map(", ", "
        )


def test_every_public_op_and_stage_has_a_name():
    ops = {name for name in gl.__all__ if getattr(getattr(gl, name), "__module__", "").startswith("gpuloader.ops")}
    stages = {name for name, member in vars(gl.Pipeline).items() if callable(member) and name[0] != "_"}
    assert (ops, stages - {"explain"}) == (set(names.OPS), set(names.STAGES))


def test_functions_are_named_by_their_import_path(tmp_path):
    (config := tmp_path / "own.toml").write_text("""
        source = { name = "range", start = -2, stop = 3 }
        stage = [
            { name = "filter", fn = "builtins:bool" },
            { name = "map", fn = "numpy:abs", num_parallel_calls = 2 },
            { name = "flat_map", fn = "gpuloader:range" },
            { name = "map_and_batch", fn = "operator:neg", batch_size = 6 },
        ]""")
    assert values(gl.load_config(config)) == [[0, -1, 0, 0, 0, -1]]
    with pytest.raises(ValueError, match=r"stage 2: the function 'numpy:abz' cannot be imported"):
        gl.load_config(config, settings=["map.fn=numpy:abz"])


def test_settings_override_by_name_or_number(photo_folder):
    settings = [
        "Batch.size = 23",
        "batch.layout=hwcn",
        "3.size=[5, 7]",
        "batch.drop-remainder=False",
        f"source.root={photo_folder}",
    ]
    assert gl.load_config("imagenet_train", settings=settings).element_spec["image"].shape == (5, 7, 3, 23)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("batsh.size=8", "--set batsh.size=8: 'batsh' is no stage of this config; did you mean 'batch'"),
        ("batch.sise=8", "stage 5: 'sise' is no argument of batch; did you mean 'size'"),
        ("size=8", "such as batch.size=64"),
        ("views.view=[{ops=[{name='resiz'}]}]", "stage 3: view 1: 'resiz' is no op; did you mean 'resize'"),
    ],
)
def test_a_wrong_setting_is_named(photo_folder, setting, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        gl.load_config("dino_train", photo_folder, [setting])
    with pytest.raises(ValueError, match="did you mean 'dino_train'"):
        gl.load_config("dino-trian")


def test_paths_count_from_the_file_and_data_overrides_them(tmp_path, small_files, photo_folder):
    (tmp_path / "images").symlink_to(small_files[0].parent)
    config = tmp_path / "own.toml"
    config.write_text('[source]\nname = "image_folder"\nroot = "images"')
    assert (gl.load_config(config).cardinality, gl.load_config(config, photo_folder).cardinality) == (11, 23)


def test_a_file_as_windows_saves_it_and_people_type_it(tmp_path, photo_folder):
    clean = ROOT / "configs" / "imagenet_hwcn.toml"
    typed = re.sub("(?<=\n)[a-z_]+", lambda key: key[0].title(), clean.read_text()).replace("HWCN", "hwcn")
    typed = typed.replace("random_flip", "Random-Flip").replace("\n", "\r\n\r\n")
    (tmp_path / "typed.toml").write_bytes(typed.encode("utf-8-sig"))
    assert repr(gl.load_config(tmp_path / "typed.toml", photo_folder)) == repr(gl.load_config(clean, photo_folder))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "version is 2, but this gpuloader reads version 1"),
        ("version = ", "Invalid value"),
        ("", "[source]: there is no data path; pass --data"),
        ("[[stages]]", "'stages' is no key; did you mean 'stage'?"),
        ("[stage]", "start each stage with [[stage]]"),
        ('source = "images"', "'images' is no table"),
        (
            MINIMAL + '[[stage]]\nname = "decode"\n[[stage]]\nname = "rezise"',
            "stage 2: 'rezise' is no stage or op; did",
        ),
        (MINIMAL + "[[stage]]\nsize = 3", "stage 1: the name is missing; choose from shuffle"),
        (MINIMAL + '[[stage]]\nname = "resize"\nsise = 3', "'sise' is no argument of resize; did you mean 'size'?"),
        (MINIMAL + '[[stage]]\nname = "resize"', "resize needs a value for 'size'"),
        (MINIMAL + '[[stage]]\nname = "resize"\nsize = "3"', "stage 1: resize's size is '3'; pass an integer"),
        (MINIMAL + '[[stage]]\nname = "resize"\nsize = 3\nSize = 4', "mean the same"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "wrong.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"wrong\.toml.*{re.escape(message)}"):
        gl.load_config(tmp_path / "wrong.toml")


@pytest.mark.parametrize(
    ("name", "key", "kind"),
    [("webdataset", "shards", "tar"), ("tfrecord", "files", "tfrecord"), ("parquet", "files", "parquet")],
)
def test_shards_count_from_the_file_and_data_overrides_them(tmp_path, shards, name, key, kind):
    (tmp_path / "data").symlink_to(shards / kind)
    config = tmp_path / "own.toml"
    config.write_text(f'[source]\nname = "{name}"\nlabel = false\nfields = ["txt"]\n')
    with pytest.raises(ValueError, match=f"pass --data PATH, or write {key} ="):
        gl.load_config(config)
    config.write_text(config.read_text() + f'{key} = ["data/train-{{000..001}}.*"]')
    assert (gl.load_config(config).cardinality, gl.load_config(config, shards / kind).cardinality) == (24, 48)
    assert list(gl.load_config(config).element_spec) == ["image", "txt"]


def test_a_list_and_its_root_count_from_the_file(tmp_path, small_files):
    (tmp_path / "images").symlink_to(small_files[0].parent)
    (tmp_path / "list.txt").write_text("0003.jpg 5")
    (tmp_path / "own.toml").write_text('[source]\nname = "image_list"\npath = "list.txt"\nroot = "images"')
    assert values(gl.load_config(tmp_path / "own.toml")) == [{"image": small_files[3].read_bytes(), "label": 5}]


def test_ops_within_ops(tmp_path, photo_folder):
    (config := tmp_path / "own.toml").write_text("""
        source = { name = "image_folder" }
        [[stage]]
        name = "decode"
        [[stage]]
        name = "random_choice"
        p = [1, 2, 1]
        ops = [[], { name = "pad", padding = 2 }, [{ name = "random_apply", ops = [{ name = "grayscale" }] }]]
        """)
    choice = gl.random_choice([[], gl.pad(2), gl.random_apply(gl.grayscale())], [1, 2, 1])
    assert repr(choice) in repr(gl.load_config(config, photo_folder))
