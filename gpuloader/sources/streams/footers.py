"""A Parquet table's rows, without reading any."""

from gpuloader.sources import remote
from gpuloader.sources.shards.parquet import Parquet
from gpuloader.sources.stored import RangeFile, Stored
from gpuloader.sources.streams.sidecars import uncached


def footer_count(shard: Stored) -> tuple[int, str]:
    """And the damage, if the footer cannot be read."""
    shard = shard._replace(location=uncached(shard.location))
    try:
        import pyarrow.parquet

        return pyarrow.parquet.read_metadata(RangeFile(shard, remote.request_range)).num_rows, ""
    except (remote.StoreError, MemoryError):
        raise
    except Exception:
        # The scan tells damage from a fault of the machine or a missing pyarrow, and knows what damage counts as.
        records = Parquet("", None, ()).scan(shard).records
        if not isinstance(fault := records[0].fault, str):  # it did read the footer
            raise
        return len(records), fault
