"""Which worker gets which chunk."""

import os
import shutil
from pathlib import Path

from lgdata.building.local_executor import map_chunks
from lgdata.source import Shard
from lgdata.storage.path import mount_root


def describe_call(_job, chunk):
    return chunk.file.name, chunk.rows.start, os.getpid()


def test_chunks_of_one_file_in_compressed_tar_go_to_one_worker_in_order(monkeypatch):
    monkeypatch.setenv("LGDATA_CACHE", str(Path("cache").absolute()))
    Path("source").mkdir()
    for name in "abcd":
        Path("source", name).touch()
    root = mount_root(shutil.make_archive("a", "gztar", "source"))
    keys = [(name, start) for name in "abcd" for start in range(0, 1024, 256)]
    chunks = [Shard("train", root / name, range(start, start + 256)) for name, start in keys]
    calls = list(map_chunks(describe_call, None, chunks, 2, has_small_results=True))
    assert [call[:2] for call in calls] == keys
    for name in "abc":  # The last file is divided, so that the workers finish together.
        assert len({pid for call_name, _, pid in calls if call_name == name}) == 1
