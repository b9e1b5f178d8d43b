"""A build imports no more than it needs, and a rerun keeps its figures."""

import subprocess
import sys
from pathlib import Path

from tests.helpers import compute_checksums

BUILD_SCRIPT = """
import sys, lgdata
lgdata.build("gazegene", sys.argv[1], "out", workers=1)
print(*sorted({"matplotlib", "pandas"} & sys.modules.keys()))
"""


def list_heavy_imports_of_build(root):
    command = [sys.executable, "-c", BUILD_SCRIPT, root]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def test_rerun_draws_only_if_a_figure_is_corrupt(get_built_source):
    root = get_built_source("gazegene").root
    assert list_heavy_imports_of_build(root) == ["matplotlib"]
    expected = compute_checksums("out")
    assert list_heavy_imports_of_build(root) == []
    assert compute_checksums("out") == expected
    Path("out/figures/angles.png").write_bytes(b"corrupt")
    assert list_heavy_imports_of_build(root) == ["matplotlib"]
    assert compute_checksums("out") == expected
