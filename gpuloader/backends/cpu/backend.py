"""Makes batches as NumPy arrays."""

import math
from typing import Any

from gpuloader.backends.base import Batch
from gpuloader.backends.cpu.renderer import Renderer
from gpuloader.batch.compiler import Program
from gpuloader.batch.schedule import Step
from gpuloader.core import tree
from gpuloader.core.byte_buffer import ALIGNMENT, aligned_bytes
from gpuloader.core.columns import Noise, as_array, is_numeric, on_host
from gpuloader.core.sequencer import Sequencer
from gpuloader.core.stopwatch import Stopwatch
from gpuloader.sources.synthetic import draw_noise

# One batch is rendered while the next is read.
_DEPTHS = range(2, 7)


class CpuBackend:
    def __init__(self, program: Program) -> None:
        self._program, self.depths = program, program.depths(_DEPTHS)
        self._renderer = program.recipe and Renderer(program.recipe, program.batching.layout, self.depths[-1] + 2)

    def produce(self, step: Step, sequencer: Sequencer, watch: Stopwatch) -> Batch:
        columns, images, intake = self._program.gather(step, sequencer, watch), None, None
        if self._renderer:
            images, intake = self._renderer.render(tree.get(columns, "image"), step.draws, sequencer.workers, watch)
        fields = tree.map_leaves(
            self._array, self._program.completed(columns, step, images, intake.plans if intake else ())
        )
        for call in self._program.batching.calls:
            watch.begin("python")
            (result,) = sequencer.map(
                lambda batch, call=call: call.function(batch, step.draws), [fields], call.parallel
            )  # type: ignore[misc]
            fields = tree.map_leaves(lambda value: self._array(as_array(value)), result)
        return Batch(fields, len(step.picks), intake.host_decoded if intake else 0)

    def has_room_for(self, batch: Batch) -> bool:
        return True

    def shrink(self) -> None:
        self.release()

    def stopwatch(self) -> Stopwatch:
        return Stopwatch()

    def nearby_cores(self) -> None:
        return None

    def hand_over(self, batch: Batch) -> None:
        """The host has no streams to order."""

    def release(self) -> None:
        if self._renderer:
            self._renderer.release()

    def _array(self, column: Any) -> Any:
        if isinstance(column, Noise):
            array = _aligned_empty(column)
            draw_noise(column.keys, array.transpose(*map(column.layout.index, "NHWC")))
        elif not is_numeric((array := on_host(column)).dtype):
            return array if self._program.definition.batching else array[0]
        elif array.ctypes.data % ALIGNMENT or not (array.flags.c_contiguous and array.flags.writeable):
            values, array = array, _aligned_empty(array)
            array[...] = values
        return array.reshape(self._program.delivered_shape(array.shape))


def _aligned_empty(like: Any) -> Any:
    return aligned_bytes(math.prod(like.shape) * like.dtype.itemsize).view(like.dtype).reshape(like.shape)
