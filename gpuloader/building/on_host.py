"""Ops that a Python function follows cannot wait for the device. The CPU kernels run them, with the same bytes."""

from typing import Any

import numpy as np

from gpuloader import tree
from gpuloader.backends.cpu.renderer import Renderer
from gpuloader.checks import AUTOTUNE
from gpuloader.columns import as_array, objects
from gpuloader.definition import BatchCall
from gpuloader.elements import Call
from gpuloader.ops.one_hot import OneHot
from gpuloader.recipe import Recipe
from gpuloader.rng import Draw, Draws
from gpuloader.stopwatch import Stopwatch
from gpuloader.tree import Tree
from gpuloader.workers import Inline


def image_call(recipe: Recipe) -> Call:
    renderer = Renderer(recipe, "NHWC", spares=0)

    def render(image: Any, draw: Draw) -> Any:
        draws = Draws(draw.seed, draw.lap, np.array([draw.position]))
        return renderer.render(objects([image]), draws, Inline(), Stopwatch())[0][0]

    return Call(render, recipe.random, AUTOTUNE)


def label_call(one_hot: OneHot) -> Call:
    return Call(lambda label, _: one_hot.encode(as_array(label)[None])[0])


def batch_call(op: Recipe | OneHot, layout: str) -> BatchCall:
    if isinstance(op, OneHot):
        return BatchCall(lambda batch, _: tree.change(batch, "label", op.encode), on_host=True)
    renderer = Renderer(op, layout, spares=0)

    def render(batch: Tree, draws: Draws) -> Tree:
        images = objects(tree.get(batch, "image").transpose(*map(layout.index, "NHWC")))
        if len(images) != len(draws.positions):
            raise ValueError(f"{op.ops[0][0]} follows a function that changes the batch size; put it before that")
        return tree.put(batch, "image", renderer.render(images, draws, Inline(), Stopwatch())[0])

    return BatchCall(render, on_host=True)
