"""A chunk is reused only if every input is unchanged and its checksum matches."""

import sqlite3
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from lgdata.building.chunk_keys import compute_build_key, compute_chunk_key
from lgdata.dataset.manifest import BuildSettings
from lgdata.loaders.folder import Folder
from lgdata.recipes import PAPER, Recipe
from lgdata.source import FaceHint, Sample, Shard
from tests.helpers import compute_checksums, run_cli

ROOT = Path("source")
SETTINGS = BuildSettings("folder")
SHARD = Shard("train", ROOT / "labels.csv", [0, 1])
SAMPLE = Sample("id", "subject", file=ROOT / "image.jpg")
DISTINCT_INTEGERS = strategies.lists(
    strategies.integers(1, 10**6), min_size=2, max_size=2, unique=True
)

# These change no extracted value, as tested below.
NON_EXTRACTION_FIELDS = ["root", "name", "license", "keep_columns"]


def list_field_names(dataclass_type, excluded=()):
    return [field.name for field in fields(dataclass_type) if field.name not in excluded]


def create_values(number):
    """Return one value of each type that a field can have, all distinct for distinct `number`."""
    return [
        number,
        number + 0.5,
        f"text{number}",
        np.array([[1.0, number]]),
        ROOT / str(number) / "image.jpg",
        FaceHint(0.5, number),
        partial(np.full, number),
    ]


def assert_keys_differ(compute_key, numbers):
    values = [None, True, *(value for number in numbers for value in create_values(number))]
    keys = [compute_key(value) for value in values]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("name", list_field_names(Sample))
@settings(max_examples=10)
@given(numbers=DISTINCT_INTEGERS)
def test_changing_any_sample_field_changes_the_chunk_key(name, numbers):
    def compute_key(value):
        return compute_chunk_key(SHARD, [SAMPLE, replace(SAMPLE, **{name: value})], ROOT, [])

    assert_keys_differ(compute_key, numbers)


@pytest.mark.parametrize("name", list_field_names(Shard))
@settings(max_examples=10)
@given(numbers=DISTINCT_INTEGERS)
def test_changing_any_shard_field_changes_the_chunk_key(name, numbers):
    def compute_key(value):
        return compute_chunk_key(replace(SHARD, **{name: value}), [], ROOT, [])

    assert_keys_differ(compute_key, numbers)


@pytest.mark.parametrize(
    ("dataclass_type", "name"),
    [
        # The files of `path_options` are hashed through the loader, as tested below.
        *((BuildSettings, name) for name in list_field_names(BuildSettings, ["path_options"])),
        *((Recipe, name) for name in list_field_names(Recipe)),
        *((Folder, name) for name in list_field_names(Folder, NON_EXTRACTION_FIELDS)),
    ],
)
@settings(max_examples=3)
@given(numbers=DISTINCT_INTEGERS)
def test_changing_any_setting_or_option_changes_the_build_key(dataclass_type, name, numbers):
    if name == "backend":
        values = [None, "openvino", "mediapipe"]
    elif name == "options":
        values = [{"seed": number} for number in numbers]
    elif name == "recipe":
        values = [replace(PAPER, name=str(number)) for number in numbers]
    else:
        values = numbers

    def compute_key(overrides):
        if dataclass_type is Folder:
            return compute_build_key(SETTINGS, Folder(ROOT, **overrides))
        if dataclass_type is Recipe:
            overrides = {"recipe": replace(PAPER, **overrides)}
        return compute_build_key(replace(SETTINGS, **overrides), Folder(ROOT))

    assert len({compute_key({name: value}) for value in values}) == len(values)


def test_build_key_depends_on_option_file_contents_but_not_on_root_or_metadata():
    Path("a.yaml").write_text("first")
    Path("b.yaml").write_text("first")
    key = compute_build_key(SETTINGS, Folder(ROOT, camera_file=Path("a.yaml")))
    renamed = Folder(
        Path("copy"), name="lab", license="mit", keep_columns="glasses", camera_file=Path("b.yaml")
    )
    assert compute_build_key(replace(SETTINGS, options=renamed.options()), renamed) == key
    Path("b.yaml").write_text("second")
    assert compute_build_key(SETTINGS, renamed) != key


def test_plugin_that_holds_an_open_connection_has_a_build_key():
    @dataclass(frozen=True)
    class DatabaseLoader(Folder):
        session: int = 0
        connection = sqlite3.connect(":memory:")

    keys = [
        compute_build_key(SETTINGS, DatabaseLoader(ROOT, session=session)) for session in (1, 1, 2)
    ]
    DatabaseLoader.connection.close()
    assert keys[0] == keys[1] != keys[2]


def test_chunk_with_zeroed_bytes_is_extracted_again(get_built_source):
    source = get_built_source("gaze360")
    run_cli("build gaze360 --out out --root", source.root)
    chunk_path = max(Path(".out.work").glob("*/*"), key=lambda path: path.stat().st_size)
    original = chunk_path.read_bytes()
    chunk_path.write_bytes(original[:900] + bytes(64) + original[964:])
    run_cli("build gaze360 --out out --root", source.root)
    assert compute_checksums("out") == compute_checksums(source.dataset_directory)
    assert chunk_path.read_bytes() == original
