"""A batch is never overwritten while the consumer's queued kernels may still read it."""

import cupy
import pytest

from support import slow_consumer


@pytest.mark.parametrize("own_stream", [False, True])
def test_every_checksum_is_right_although_buffers_are_reused(tmp_path, own_stream):
    pipeline = slow_consumer.pipeline(tmp_path)
    stream = cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null
    sums, buffers = slow_consumer.checksums(pipeline, stream)
    assert sums == slow_consumer.expected_checksums(pipeline)
    assert buffers <= 6 < len(sums)
