"""What the caller wants of the shards' records."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuloader.sources.labels.reading import LabelOptions
from gpuloader.sources.notes import Notes
from gpuloader.sources.remote import Stored
from gpuloader.sources.shards.assembly import assemble
from gpuloader.sources.shards.format import Format
from gpuloader.sources.shards.index import Index, index_shards
from gpuloader.sources.shards.relabelling import with_classes, with_offset, with_vectors
from gpuloader.sources.shards.table import ShardTable
from gpuloader.sources.shards.tfrecord import TfRecord, tfds_classes


class Request(NamedTuple):
    kind: Format
    options: LabelOptions
    further: tuple[str, ...]  # the fields to yield
    vector: tuple[str, ...]  # the fields that make the label
    offset: int

    @property
    def label_columns(self) -> list[int]:
        """The places among an index's columns of those that make the label."""
        return [0] if self.kind.label is not None else list(map(self.kind.columns.index, self.vector))

    def all_shards(self, description: str, shards: Sequence[Stored], notes: Notes) -> ShardTable:
        return self._table(description, index_shards(self.kind, shards), notes, try_out=True)

    def one_shard(self, description: str, shard: Stored, index: Index, notes: Notes) -> ShardTable:
        """For a shard that is unpacked already."""
        return self._table(description, [(shard, index._replace(parts=index.parts[:0]))], notes, try_out=False)

    def declared(self, shard: Stored) -> list[str] | None:
        """The shard's classes, if the format keeps them beside it."""
        beside = isinstance(self.kind, TfRecord) and self.kind.label and not self.offset
        return tfds_classes(shard, self.kind.label) if beside else None

    def _table(
        self, description: str, indexed: Sequence[tuple[Stored, Index]], notes: Notes, try_out: bool
    ) -> ShardTable:
        names = [each for shard, _ in indexed if (each := self.declared(shard)) is not None]
        table = assemble(description, self.kind, indexed, notes, names, self.options)
        if try_out:
            self.kind.try_out(table.shards[0])
        table = with_vectors(table, self.vector, self.further, self.options) if self.vector else table
        return with_classes(with_offset(table, self.offset), self.options.classes)
