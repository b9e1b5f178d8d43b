"""The summary of a manifest that a `datasets.Dataset` carries as `info.description`.

`load_dataset` reads it from the card. It survives `filter`, `select`, `shuffle` and `map`, but not
the conversion to an Arrow, pandas or Polars table.
"""

from dataclasses import replace
from typing import Any

import msgspec

from lgdata.dataset.manifest import Manifest
from lgdata.source import SourceInfo

_PREFIX = "lgdata manifest: "


def build_dataset_info(manifest: Manifest) -> list[dict[str, str]]:
    """Return the card's `dataset_info`: a description of each config of `manifest` with rows."""
    return [
        {"config_name": name, "description": _format_description(config)}
        for name in manifest.list_hub_configs()
        if (config := manifest.find_config(name))
    ]


def read_described_manifest(info: Any) -> Manifest | None:
    """Return the manifest in the `datasets.DatasetInfo` `info`, which lists no file, or None."""
    # A concatenation of different datasets has no name, but may keep the description of one.
    if not info.dataset_name or not info.description.startswith(_PREFIX):
        return None
    try:
        return msgspec.json.decode(info.description.removeprefix(_PREFIX), type=Manifest)
    except msgspec.DecodeError:
        return None


def _format_description(config: Manifest) -> str:
    """Serialize the fields of `config` that training and evaluation read."""
    source = config.source
    summary = Manifest(
        format_version=config.format_version,
        source=SourceInfo(
            name=source.name,
            title="",
            summary="",
            licence=source.licence,
            samples=source.samples,
            paper_kept=source.paper_kept,
            user_splits=source.user_splits,
            people_of=source.people_of,
            subject_group_separator=source.subject_group_separator,
        ),
        settings=config.settings,
        normalised_camera={},
        models={},
        libraries={},
        samples=config.samples,
        partial=config.partial,
        unreadable=[],
        warnings=[],
        retention=replace(config.retention, subjects={}),
        digest=config.digest,
        tables=[],
        files={},
    )
    return _PREFIX + msgspec.json.encode(summary).decode()
