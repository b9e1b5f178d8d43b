"""The digest of a table that has no manifest."""

import io
from collections.abc import Buffer

import pyarrow as pa
import xxhash


class _HashingStream(io.RawIOBase):
    """A file that only hashes what is written to it."""

    def __init__(self) -> None:
        self.hasher = xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        view = memoryview(data)
        self.hasher.update(view)
        return view.nbytes


def compute_table_digest(table: pa.Table, splits: dict[str, slice]) -> str:
    """Return a digest of `splits` and of every value in `table`, without copying it."""
    stream = _HashingStream()
    stream.write(repr(splits).encode())
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.hasher.hexdigest()
