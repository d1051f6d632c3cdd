"""What a stage needs of the stages before it."""

import math

from gpuloader.batch.definition import Definition


def require_unbatched(definition: Definition, stage: str, advice: str = "") -> None:
    if batching := definition.batching:
        raise ValueError(f"{stage} cannot follow batch(); write .{stage}.batch({batching.size}){advice}")


def require_finite(definition: Definition, stage: str, advice: str = "", random_access: bool = False) -> None:
    require_unbatched(definition, stage, advice)
    require_indexed(definition, stage)
    order = definition.order
    if random_access and order.forward_only:
        raise ValueError(f"{stage} cannot reach back into a generator; write .shuffle(1000), or use from_sequence")
    if order.length == math.inf:
        raise ValueError(
            f"{stage} needs all of its input, but the stream is endless; write .{stage}.repeat(), "
            f"or .take(1000).{stage}"
        )


def require_indexed(definition: Definition, stage: str) -> None:
    if definition.order.shard_size:
        raise ValueError(
            f"{stage} needs all samples beforehand, but a stream opens its shards only as it goes; drop "
            "streaming=True, or choose samples by the list of shards or with take and skip, and weigh them with gl.mix"
        )
