"""Random access to more rows than fit in memory."""

import mmap
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class RowStore:
    """Rows in a memory-mapped temporary file, which is deleted even if the process is killed."""

    batches: list[pa.RecordBatch]
    offsets: np.ndarray  # The index of each batch's first row.

    @classmethod
    def from_tables(
        cls, tables: Iterable[pa.Table], schema: pa.Schema, directory: Path
    ) -> RowStore:
        """Store the columns in `schema` of `tables`, in a temporary file in `directory`."""
        with tempfile.TemporaryFile(dir=directory) as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for table in tables:
                    writer.write_table(table.select(schema.names).cast(schema))
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        batches = list(pa.ipc.open_stream(pa.py_buffer(mapping)))
        return cls(batches, np.cumsum([0, *map(len, batches)])[:-1])

    def slice_rows(self, start: int, row_count: int) -> pa.Table:
        """Return `row_count` rows from the index `start`, without copying them."""
        return pa.Table.from_batches(self.batches).slice(start, row_count)

    def take_rows(self, indices: np.ndarray) -> pa.Table:
        """Return the rows at the (n,) `indices`, where n is at least 1."""
        # `Table.take` would first concatenate all batches in memory.
        order = np.argsort(indices)
        sorted_indices = indices[order]
        batch_indices = np.searchsorted(self.offsets, sorted_indices, side="right") - 1
        used_batch_indices, starts = np.unique(batch_indices, return_index=True)
        selections = [
            self.batches[batch_index].take(row_indices - self.offsets[batch_index])
            for batch_index, row_indices in zip(
                used_batch_indices, np.split(sorted_indices, starts[1:]), strict=True
            )
        ]
        return pa.Table.from_batches(selections).take(np.argsort(order))
