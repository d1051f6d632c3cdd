"""Ops that a Python function follows cannot wait for the device. The CPU kernels run them, with the same bytes."""

import functools
from typing import Any

import numpy as np

from gpuloader.backends.cpu.renderer import Renderer
from gpuloader.batch.definition import BatchCall
from gpuloader.batch.recipe import Recipe
from gpuloader.core import tree
from gpuloader.core.checks import AUTOTUNE
from gpuloader.core.columns import as_array, objects
from gpuloader.core.elements import Call
from gpuloader.core.rng import Draw, Draws
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.core.tree import Tree
from gpuloader.core.workers import Inline
from gpuloader.ops.one_hot import OneHot


def image_call(recipe: Recipe) -> Call:
    return Call(functools.partial(_render_image, Renderer(recipe, "NHWC", spares=0)), recipe.random, AUTOTUNE)


def label_call(one_hot: OneHot) -> Call:
    return Call(functools.partial(_encode_label, one_hot))


def batch_call(op: Recipe | OneHot, layout: str) -> BatchCall:
    if isinstance(op, OneHot):
        return BatchCall(functools.partial(_encode_batch, op), on_host=True)
    return BatchCall(functools.partial(_render_batch, Renderer(op, layout, spares=0), layout), on_host=True, recipe=op)


def _render_image(renderer: Renderer, image: Any, draw: Draw) -> Any:
    draws = Draws(draw.seed, draw.lap, np.array([draw.position]))
    return tree.map_leaves(lambda one: one[0], renderer.render(objects([image]), draws, Inline(), Stopwatch())[0])


def _render_batch(renderer: Renderer, layout: str, batch: Tree, draws: Draws) -> Tree:
    images = objects(tree.get(batch, "image").transpose(*map(layout.index, "NHWC")))
    if len(images) != len(draws.positions):
        raise ValueError("an op follows a function that changes the batch size; put the op before that function")
    rendered, intake = renderer.render(images, draws, Inline(), Stopwatch())
    relabel = intake.plans[0].relabel
    return tree.put(tree.change(batch, "label", relabel) if relabel else batch, "image", rendered)


def _encode_label(one_hot: OneHot, label: Any, draw: Draw) -> Any:
    return one_hot.encode(as_array(label)[None])[0]


def _encode_batch(one_hot: OneHot, batch: Tree, draws: Draws) -> Tree:
    return tree.change(batch, "label", one_hot.encode)
