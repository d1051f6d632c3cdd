"""batch(): checks that the elements can be stacked."""

from dataclasses import replace

from gpuloader.batch.definition import Batching, Definition
from gpuloader.batch.recipe import Recipe
from gpuloader.codecs.host import stored_size
from gpuloader.core import checks, tree
from gpuloader.pipeline.maps import rgb_outline
from gpuloader.sources.table import FileTable


def with_batching(definition: Definition, batching: Batching) -> Definition:
    recipe, spec = definition.recipe, None if definition.has_pixel_ops else definition.input_spec
    if spec and isinstance(definition.source, FileTable):
        raise ValueError("batch() needs pixels of one size; add .map(gl.decode(), gl.resize((224, 224)))")
    unsized = [chain for chain in (recipe.chains if recipe else ()) if chain.outline.decodes and not chain.outline.size]
    if unsized and batching.size > 1:
        raise ValueError(
            f"batch({batching.size}) needs images of one size, but they leave {unsized[0].ops[-1][0]} with sizes of "
            f"their own{_example_sizes(definition)}; add gl.center_crop(224), gl.random_resized_crop(224) or "
            "gl.resize((224, 224))"
        )
    if spec and batching.layout != "NHWC":
        image = tree.get(spec, "image")
        if len(getattr(image, "shape", ())) != 3:
            raise ValueError(
                f"layout {batching.layout!r} needs images of (height, width, channels), but they are "
                f"{getattr(image, 'shape', image)}; drop the layout"
            )
        if outline := rgb_outline(image):
            recipe = Recipe.starting(outline)  # the kernels transpose them on the device
    # A prefetch() so far counted samples.
    depth = definition.depth if definition.depth == checks.AUTOTUNE else max(-(-definition.depth // batching.size), 2)
    return replace(definition, batching=batching, recipe=recipe, depth=depth)


def _example_sizes(definition: Definition) -> str:
    source = definition.source
    paths = map(source.name, range(min(source.length, 8))) if isinstance(source, FileTable) else ()
    distinct = dict.fromkeys(f"{size[0]}x{size[1]}" for size in map(stored_size, paths) if size)
    return f" (the first files are {', '.join(distinct)}, height x width)" if distinct else ""
