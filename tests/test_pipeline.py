"""Definitions: what they promise before running, and how they fail."""

import math
import re

import numpy as np
import pytest

import gpuloader as gl


@pytest.fixture
def source(small_files):
    return gl.image_files(small_files, range(11))


@pytest.fixture
def cropped(source):
    return source.map(gl.decode(), gl.center_crop((8, 6)))


def test_spec_and_cardinality_need_no_file():
    pipeline = gl.image_files(["missing.jpg"] * 10, range(10)).map(gl.decode(), gl.resize((4, 5)), gl.normalize())
    assert pipeline.element_spec == {"image": ((4, 5, 3), np.float32), "label": ((), np.int64)}
    assert pipeline.batch(3, True, layout="HWCN").element_spec["image"].shape == (4, 5, 3, 3)
    assert pipeline.batch(5, layout="nchw").element_spec["image"].shape == (5, 3, 4, 5)
    assert pipeline.batch(1).element_spec["label"] == ((1,), np.int64)


def test_the_batch_dimension_is_static_when_no_batch_can_be_short(cropped):
    cases = [
        (cropped.batch(4), None, 3),
        (cropped.batch(4, drop_remainder=True), 4, 2),
        (cropped.repeat(4).batch(4), 4, 11),
        (cropped.batch(4).repeat(4), None, 12),
        (cropped.repeat().batch(4), 4, math.inf),
        (cropped.batch(4).repeat(), None, math.inf),
        (cropped.batch(12, drop_remainder=True).repeat(), 12, 0),
        (cropped.repeat().repeat(0).batch(4), 4, 0),
    ]
    for pipeline, size, count in cases:
        assert (pipeline.element_spec["label"].shape, pipeline.cardinality) == ((size,), count), pipeline


def test_a_fixed_size_stays_known_through_a_resize(cropped):
    assert cropped.map(gl.resize(9)).batch(11).element_spec["image"].shape == (11, 12, 9, 3)


def test_a_pipeline_is_never_changed(cropped):
    before = repr(cropped), cropped.element_spec
    cropped.shuffle().repeat(2).map(gl.normalize()).batch(2).prefetch(1)
    assert (repr(cropped), cropped.element_spec) == before


def test_explain_names_stages_kernels_and_output(cropped):
    text = cropped.map(gl.normalize(dtype="float16")).batch(11, layout="HWCN").explain()
    for part in "center_crop(size=(8, 6))", "huffman_decode", "store float16 HWCN", "float16 (8, 6, 3, 11)":
        assert part in text


@pytest.mark.parametrize(
    ("definition", "value", "fix"),
    [
        ("source.map(gl.resize(8))", "resize(size=8", "gl.decode() before"),
        ("source.map(gl.decode)", "decode", "calls such as gl.decode()"),
        ("source.map()", "no ops", "gl.decode()"),
        ("source.batch(2)", "pixels", "gl.decode()"),
        ("source.map(gl.decode()).batch(2)", "30x50, 31x49", "gl.center_crop"),
        ("source.map(gl.decode(), gl.resize(8)).batch(2)", "resize(size=8", "gl.center_crop"),
        ("cropped.map(gl.decode())", "already decoded", "remove"),
        ("cropped.map(gl.normalize(), gl.normalize())", "already normalized", "remove"),
        ("cropped.map(gl.normalize(), gl.resize(4))", "resize(size=4", "before normalize()"),
        ("cropped.map(gl.random_crop(7))", "(8, 6)", "padding"),
        ("cropped.batch(0)", "is 0", "from 1"),
        ("cropped.batch(2.5)", "2.5", "integer"),
        ("cropped.batch(70000)", "70000", "65535"),
        ("cropped.batch(2, 'HWCN')", "'HWCN'", "True or False"),
        ("cropped.batch(2, layout='CHW')", "'CHW'", "'NCHW'"),
        ("cropped.batch(2).batch(2)", "already batched", "one batch()"),
        ("cropped.batch(2).shuffle()", "follow batch()", ".shuffle().batch(2)"),
        ("cropped.repeat().shuffle()", "endless", ".shuffle().repeat()"),
        ("cropped.repeat(-2)", "-2", "from -1"),
        ("cropped.prefetch(-2)", "is -2", "at least 0"),
        ("gl.resize((1, 2, 3))", "(1, 2, 3)", "(height, width)"),
        ("gl.resize(8, 'area')", "'area'", "'bicubic'"),
        ("gl.resize(8, max_size=8)", "is 8", "from 9"),
        ("gl.resize((8, 8), max_size=9)", "(8, 8)", "drop max_size"),
        ("gl.center_crop(100_000)", "100000", "16384"),
        ("gl.random_crop(8, (1, 2, 3))", "(1, 2, 3)", "1, 2 or 4"),
        ("gl.random_resized_crop(8, scale=(1, 0.5))", "(1, 0.5)", "low <= high"),
        ("gl.random_resized_crop(8, ratio=(0, 1))", "(0, 1)", "above 0"),
        ("gl.random_flip(50)", "50", "from 0 to 1"),
        ("gl.random_flip(float('nan'))", "nan", "finite"),
        ("gl.normalize((123.7, 116.3, 103.5))", "123.7", "by 255"),
        ("gl.normalize(std=0)", "is 0", "other than 0"),
        ("gl.normalize((0.5, 0.5))", "(0.5, 0.5)", "three"),
        ("gl.normalize(dtype='int8')", "'int8'", "'bfloat16'"),
        ("gl.image_files('a.jpg')", "'a.jpg'", "a list"),
        ("gl.image_files([])", "empty", "at least one"),
        ("gl.image_files([('a.jpg', 1)])", "('a.jpg', 1)", "labels apart"),
        ("gl.image_files(['a', 'b'], [1])", "2 paths", "one for each"),
        ("gl.image_files(['a'], [b'cat'])", "cat", "a class name"),
        ("gl.Loader([1])", "[1]", "gl.image_folder"),
        ("gl.Loader(cropped, 'cpu', 0, 2, 2)", "rank is 2", "from 0 to 1"),
        ("cropped.batch(2, True, True)", "drop_remainder and pad", "keep"),
        ("cropped.shuffle(0)", "is 0", "from 1"),
        ("cropped.take(1.5)", "1.5", "integer"),
        ("cropped.shard(2, 2)", "is 2", "from 0 to 1"),
        ("cropped.map(5)", "5", "functions"),
        ("cropped.filter(lambda e: None)", "None", "must return"),
        ("cropped.filter(lambda e: [1, 0])", "(1, 0)", "True or False"),
        ("cropped.flat_map(lambda e: 3)", "3", "a pipeline"),
        ("cropped.flat_map(lambda e: gl.range(2).repeat())", "endless", "take"),
        ("cropped.sample([1, 2])", "(2,)", "one for each"),
        ("cropped.sample([-1] * 11)", "-1", "at least 0"),
        ("cropped.sample([0] * 11)", "above 0", "some element"),
        ("cropped.map_and_batch(abs, 2, 1, 1)", "both", "keep one"),
        ("cropped.map(gl.one_hot(3), gl.one_hot(3))", "already", "remove"),
        ("cropped.repeat(2**40).repeat(2**40)", "2**62", "without a count"),
        ("gl.one_hot(3, 10)", "is 10", "from 0 to 1"),
        ("gl.color_jitter(-1)", "is -1", "from 0 up"),
        ("gl.color_jitter(hue=0.6)", "is 0.6", "-0.5 to 0.5"),
        ("gl.gaussian_blur(4)", "4", "odd sizes"),
        ("gl.gaussian_blur(99, 9)", "is 99", "at most 31"),
        ("gl.random_solarize(0.5)", "is 0.5", "0 to 255"),
        ("gl.rand_augment(magnitude=31)", "is 31", "0 to 30"),
        ("gl.trivial_augment(fill=300)", "is 300", "0 to 255"),
        ("gl.timm_rand_augment('rand-x3')", "'x3'", "rand-m9"),
        ("gl.timm_rand_augment('augmix-m3')", "'augmix'", "rand-m9"),
        ("gl.mixup(10, 0)", "(0.0, 0.0)", "one above"),
        ("gl.views([abs])", "abs", "lists of ops"),
        ("cropped.map(gl.random_erasing(value='random'))", "normal values", "after normalize"),
        ("cropped.map(gl.normalize(), gl.random_grayscale())", "random_grayscale(p=0.1)", "before normalize"),
        ("cropped.map(gl.normalize(), gl.random_erasing(), gl.random_flip())", "random_flip", "put it before"),
        ("cropped.map(gl.mixup(11, 1))", "mixup", ".batch(size).map"),
        ("cropped.batch(2, pad=True).map(gl.mixup(11, 1))", "padding", "drop_remainder"),
        ("cropped.batch(2).map(gl.mixup(11, 1), gl.normalize())", "follows mixup", "last"),
        ("cropped.map(gl.views([], []), gl.views([]))", "already", "keep one"),
        ("source.map(gl.decode(), gl.views(gl.center_crop(3), [])).batch(2)", "decode(", "gl.center_crop"),
        ("gl.range(0, 5, 0)", "(0, 5, 0)", "other than 0"),
        ("gl.range(5).map(gl.resize(3))", "int64 of shape ()", "uint8"),
        ("gl.range(5).batch(2, layout='NCHW')", "'NCHW'", "drop the layout"),
        ("gl.synthetic().map(gl.random_flip())", "float32", "drop the op"),
        ("gl.from_tensor_slices(([1, 2], [1]))", "([2], [1])", "same first dimension"),
        ("gl.from_tensor_slices(5)", "[]", "same first dimension"),
        ("gl.from_tensor_slices([[1], [1, 2]])", "differ in shape", "from_sequence"),
        ("gl.from_tensor_slices({'x': [1]}).map(gl.one_hot(2))", "{'x': '_'}", "'label'"),
        ("gl.from_tensor_slices([0.5]).map(gl.one_hot(2))", "float64", "class numbers"),
        ("gl.from_sequence(iter([]))", "list_iterator", "from_generator"),
        ("gl.from_generator(iter([]), 1)", "list_iterator", "uncalled"),
        ("gl.from_generator(list, 1).shuffle()", "generator", ".shuffle(1000)"),
        ("gl.Loader(cropped, 'gpu')", "'gpu'", "'cuda:N'"),
        ("gl.Loader(cropped, threads=0)", "is 0", "from 1"),
        ("gl.Loader(cropped, seed='a')", "'a'", "integer"),
    ],
)
def test_a_wrong_definition_fails_with_the_value_and_the_fix(source, cropped, definition, value, fix):
    with pytest.raises((TypeError, ValueError), match=f"{re.escape(value)}.*{re.escape(fix)}"):
        eval(definition, {"gl": gl, "source": source, "cropped": cropped})
