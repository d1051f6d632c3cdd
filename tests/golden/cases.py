"""A pipeline for every op, preset, config, source and stage. They use only the released public interface."""

import functools

import numpy as np
from PIL import Image

import gpuloader as gl
from support import ROOT, jpegs, shards

COUNT = 12


def _pixels(height, width, seed):
    """From integer arithmetic alone, so that no library's version changes them."""
    y, x, channel = np.ogrid[:height, :width, :3]
    return ((y * (2 + channel) + x * (3 - channel) + 31 * seed) % 200 + (y * x * 7 + seed) % 37).astype(np.uint8)


ARRAYS = np.stack([_pixels(32, 32, row) for row in range(COUNT)])
LABELS = np.arange(COUNT) % 3


def write_data(folder):
    """Images of mixed sizes, samplings and orientations, of which Pillow must decode two, and lists and shards."""
    rows = []
    for row in range(COUNT):
        pixels, name = _pixels(33 + 5 * row, 77 - 3 * row, row), f"class{row % 3}/{row:02}.jpg"
        (path := folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        if row == 10:
            Image.fromarray(pixels).save(path, "PNG")
        else:
            sampling = jpegs.SAMPLINGS[row % 5]
            path.write_bytes(jpegs.encode(pixels, sampling, row % 8 + 1, quality=90, progressive=row == 11))
        rows.append((name, row % 3))
    (folder / "images" / "list.txt").write_text("".join(f"{name} {label}\n" for name, label in rows))
    (folder / "images" / "list.csv").write_text("path,label\n" + "".join(f"{a},c{b}\n" for a, b in rows))
    np.savez(folder / "arrays.npz", image=np.tile(ARRAYS, (2, 1, 1, 1)), label=np.tile(LABELS, 2))
    return folder


def _single_ops():
    ops = {
        "center_crop": gl.center_crop((40, 21)),
        "central_crop": gl.central_crop(0.7),
        "random_crop": gl.random_crop(30, (1, 2, 3, 4)),
        "random_flip": gl.random_flip(),
        "resize shorter side": gl.resize(20, max_size=30),
        "color_jitter": gl.color_jitter(0.4, 0.4, 0.4, 0.2, p=0.9),
        "random_color_shift": gl.random_color_shift(),
        "random_grayscale": gl.random_grayscale(0.5),
        "gaussian_blur": gl.gaussian_blur((5, 9)),
        "random_solarize": gl.random_solarize(100),
        "random_posterize": gl.random_posterize(3),
        "random_equalize": gl.random_equalize(),
        "random_autocontrast": gl.random_autocontrast(),
        "random_erasing": gl.random_erasing(0.8, value=(1, 2, 3)),
        "timm_rand_augment weights": gl.timm_rand_augment("rand-m9-n3-mstd101-tweights"),
        "one_hot": gl.one_hot(3, 0.1),
    }
    for method in "nearest", "bilinear", "bicubic":
        ops[f"resize {method}"] = gl.resize((25, 50), method)
        ops[f"random_resized_crop {method}"] = gl.random_resized_crop((19, 23), interpolation=method)
        ops[f"rand_augment {method}"] = gl.rand_augment(3, 20, interpolation=method, fill=(9, 8, 7))
        ops[f"trivial_augment {method}"] = gl.trivial_augment(interpolation=method)
        ops[f"timm_rand_augment {method}"] = gl.timm_rand_augment("rand-m9-n3-p0.9-mstd0.5-inc1", method)
    return ops | {f"normalize {dtype}": gl.normalize(dtype=dtype) for dtype in ("float32", "float16", "bfloat16")}


def _ops(images):
    decoded, cases = images.repeat(2).map(gl.decode()), {}
    for name, op in _single_ops().items():
        cases[f"{name} alone"] = decoded.map(op)
        cases[f"{name} after a crop"] = decoded.map(gl.random_resized_crop((28, 36)), op).batch(5)
        if not name.startswith("normalize"):
            cases[f"{name} before a crop"] = decoded.map(op, gl.random_resized_crop((28, 36))).batch(5)
    return cases | {"decode as stored": images.map(gl.decode(exif_orientation=False))}


def _brighter(image, rng):
    return image // 2 + np.uint8(rng.integers(100))


def _chains(images):
    decoded, crop, flip = images.map(gl.decode()), gl.random_resized_crop(24), gl.random_flip()
    jitter, blur, scaled = gl.color_jitter(0.4, 0.4, 0.4, 0.1), gl.gaussian_blur(5), gl.normalize(dtype="float16")
    erase = gl.random_erasing(0.9, value="random")
    chains = {
        "two resizes": (flip, gl.resize(40), gl.random_crop(36, 2), flip, gl.resize((20, 30), "bicubic"), scaled),
        "flips among effects": (crop, flip, jitter, flip, blur, scaled, flip, erase, erase),
        "a flip between an effect and a crop": (flip, jitter, flip, gl.random_crop(20), flip, scaled),
        "effects and crops in turn": (gl.rand_augment(), crop, jitter, gl.resize(30), blur, gl.center_crop(33), jitter),
        "an unknown size after an effect": (gl.resize(30), gl.center_crop(30), jitter, gl.resize(20)),
        "views": (flip, gl.views([crop, jitter], [crop, blur], gl.resize((9, 12))), flip, scaled),
        "views after resizes": (gl.resize(40), gl.resize((30, 35)), gl.views(gl.random_crop(9), [crop, flip], [])),
        "views of an effect": (crop, flip, jitter, gl.views([], [blur], [flip, jitter]), scaled, erase),
        "views that crop an effect": (crop, flip, jitter, gl.views([], [flip, crop, blur], [flip, jitter])),
        "views that crop a whole effect": (jitter, gl.views([crop, flip], [gl.center_crop(8), blur])),
        "a function between ops": (crop, jitter, _brighter, gl.random_crop(20), flip, scaled),
        "a function last": (jitter, crop, _brighter),
    }
    cases = {name: decoded.map(*ops).batch(5, layout="NCHW") for name, ops in chains.items()}
    for layout in "NHWC", "NCHW", "HWCN":
        cases[f"training in {layout}"] = decoded.map(crop, flip, scaled).batch(5, pad=True, layout=layout)
        batches = decoded.repeat(3).map(jitter, crop, scaled, erase).batch(6, layout=layout)
        cases[f"mixup in {layout}"] = batches.map(gl.mixup(3, 0.8, 1.0, 0.1, pairing="flip"))
        cases[f"a crop after an effect in {layout}"] = decoded.map(jitter, crop, scaled).batch(5, layout=layout)
        cases[f"arrays in {layout}"] = gl.from_tensor_slices((ARRAYS, LABELS)).batch(5, layout=layout)
        cases[f"synthetic in {layout}"] = gl.synthetic((5, 7), 9).take(8).batch(3, layout=layout)
    same_size = gl.from_sequence([{"image": image, "label": 1} for image in ARRAYS])
    return cases | {
        "mixup of bytes": decoded.map(crop).batch(4).map(gl.mixup(3, 1.0, p=0.7)),
        "ops after batch": decoded.map(crop).batch(4).map(jitter, gl.center_crop(9), flip, gl.one_hot(3)),
        "ops after a function on the batch": decoded.map(crop).batch(4).map(dict).map(flip, jitter, gl.mixup(3, 1.0)),
        "sizes that only the samples tell": same_size.map(jitter, gl.resize(20)).batch(4),
        "a filter on pixels": decoded.map(jitter, crop).filter(lambda each: each["image"].sum() % 2 == 0).batch(2),
    }


def _presets(folder, images):
    arrays, cases = gl.from_tensor_slices({"image": ARRAYS, "label": LABELS}), {}
    dense = "ssd", "lsj", "yolo", "segmentation"  # these need sources with targets
    for name in (name for name in gl.presets.__all__ if name not in dense):
        for train in True, False:
            source = arrays if name == "cifar" else images.take(4)
            cases[f"{name}, train={train}"] = getattr(gl.presets, name)(source, 3, train=train)
    for path in sorted((ROOT / "configs").glob("*.toml")):
        if path.stem.startswith(dense):
            continue
        data = None if "synthetic" in path.stem else folder / ("arrays.npz" if "cifar" in path.stem else "images")
        cases[path.name] = gl.load_config(path, data, ["batch.size=2"]).take(2)
    return cases


def _sources(folder, shard_folder):
    images = folder / "images"
    files = {
        "image_folder": gl.image_folder(images),
        "image_files": gl.image_files([f"images/class0/{row:02}.jpg" for row in (0, 3, 6, 9)], [4, 3, 2, 1]),
        "image_list of lines": gl.image_list(images / "list.txt"),
        "image_list of a CSV": gl.image_list(images / "list.csv"),
    }
    for kind in shards.KINDS:
        files[kind] = shards.source(kind, shard_folder / kind, fields=["txt"])
        files[f"{kind} in a buffer"] = files[kind].shuffle(7).repeat(2).take(40)
    cases = {name: shards.cropped(each).batch(3) for name, each in files.items()}
    cases |= {f"{name}, shuffled": shards.cropped(each.shuffle()).batch(3) for name, each in files.items()}
    return cases | {
        "range": gl.range(3, 40, 4).batch(3),
        "from_tensors": gl.from_tensors({"x": ARRAYS[0], "name": "a"}).repeat(3),
        "from_tensor_slices": gl.from_tensor_slices((ARRAYS, LABELS.astype(np.int32), list("abcdefghijkl"))).batch(5),
        "from_sequence": gl.from_sequence(list(zip(ARRAYS, range(COUNT), strict=True))).shuffle().batch(5),
        "from_generator": gl.from_generator(lambda: iter(range(100)), 20).shuffle(5).batch(3),
        "synthetic": gl.synthetic(4, 10).take(9).batch(2),
    }


def _stages():
    numbers = gl.range(23)
    stages = {
        "shuffle": numbers.shuffle(),
        "shuffle once": numbers.shuffle(seed=5, reshuffle_each_iteration=False),
        "shuffle in a buffer": numbers.shuffle(6),
        "repeat": numbers.shuffle().repeat(2).shuffle(9),
        "repeat without end": numbers.shuffle().repeat().take(50),
        "take and skip": numbers.shuffle().skip(3).take(15),
        "shard": numbers.shuffle().shard(2, 1).map(lambda x, rng: x + rng.integers(99)),
        "repeat_each": numbers.shuffle().repeat_each(3, same_length=True),
        "filter": numbers.shuffle().filter(lambda x: x % 3 > 0),
        "filter at random": numbers.filter(lambda x, rng: rng.random() < 0.7),
        "filter of draws": numbers.map(lambda x, rng: x + rng.integers(9)).filter(lambda x: x % 3 > 0),
        "flat_map": numbers.shuffle().flat_map(lambda x: gl.range(x % 4).shuffle()),
        "sample": numbers.sample(np.arange(23.0), 30),
        "sample by a function": numbers.sample(lambda x: x % 3),
        "prefetch": numbers.prefetch(4),
    }
    batches = numbers.shuffle().batch(4, drop_remainder=True)
    return {name: each.batch(4, pad=True) for name, each in stages.items()} | {
        "map_and_batch": numbers.map_and_batch(lambda x: 2 * x, 4),
        "stages after batch": batches.repeat(3).skip(2).take(9),
        "a function after batch": batches.map(lambda x, *_, rng: (x, np.full(4, rng.integers(99)))),
    }


@functools.cache
def cases(folder, shard_folder):
    """By group and name. The working directory must be `folder`, since a state depends on how a path is written."""
    images = gl.image_folder(folder / "images").shuffle()
    return {
        "ops": _ops(images),
        "chains": _chains(images),
        "presets": _presets(folder, images),
        "sources": _sources(folder, shard_folder),
        "stages": _stages(),
    }
