"""The dataset card: YAML metadata for `load_dataset`, and a Markdown description."""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lgdata.cards.card_merge import compute_line_digests, join_card, merge_cards
from lgdata.cards.example_row import format_example_row, has_example_row, remove_example_row
from lgdata.cards.rebuild_command import format_rebuild_command, is_custom_recipe
from lgdata.cards.result_sections import remove_result_sections
from lgdata.cards.templating import TEMPLATES, get_license_metadata
from lgdata.dataset.config_names import DEFAULT_CONFIG, format_excluded_config
from lgdata.dataset.description import build_dataset_info
from lgdata.dataset.manifest import CARD_FILE, ORIGIN_BUILT, Manifest
from lgdata.dataset.schema import COLUMNS
from lgdata.io.files import compute_file_checksum, read_utf8
from lgdata.io.text import sanitize_text
from lgdata.reasons import REASON_DESCRIPTIONS

_FIRST_FORMAT_WITH_EXAMPLE_ROW = 3
#: The Hub's categories. The first is for fewer than 1,000 rows, and each is a factor of 10 larger.
_SIZE_CATEGORIES = (
    "n<1K",
    "1K<n<10K",
    "10K<n<100K",
    "100K<n<1M",
    "1M<n<10M",
    "10M<n<100M",
    "100M<n<1B",
    "1B<n<10B",
)


class _ColumnEntry(NamedTuple):
    """A row of the card's table of columns."""

    name: str
    type: str
    description: str | None  # None for a column that is kept from the source's labels.
    config_names: list[str]  # The configs that have the column.


def render_card(manifest: Manifest, dataset_directory: Path) -> str:
    """Return the text of `README.md` for `manifest`, whose tables are in `dataset_directory`."""
    first_table = manifest.list_hub_configs()[DEFAULT_CONFIG][0]
    configs = manifest.list_configs()
    return _render_template(
        "dataset.md",
        manifest,
        configs=configs,
        columns=_list_columns(configs),
        example_row=format_example_row(dataset_directory / first_table.path),
        reason_descriptions=REASON_DESCRIPTIONS,
        command=format_rebuild_command(manifest),
        is_custom_recipe=is_custom_recipe,
        format_excluded_config=format_excluded_config,
    )


def merge_user_edits(
    old_card_path: Path, old_manifest: Manifest, new_card_path: Path, on_hub: bool = False
) -> str:
    """Return the card at `new_card_path`, with the user's edits to the one at `old_card_path`.

    With `on_hub`, the old card is on the Hub. Text that came with a push then counts as generated,
    so that the local card decides whether it stays. The result has no baseline results.
    """
    base_digests = (on_hub and old_manifest.pushed_lines) or old_manifest.card_lines
    old_card = remove_result_sections(read_utf8(old_card_path))
    new_card = remove_result_sections(read_utf8(new_card_path))
    if not base_digests:
        if compute_file_checksum(old_card_path) == old_manifest.files.get(CARD_FILE):
            return new_card
        base_digests = compute_line_digests(_render_format_1_card(old_manifest))
    had_example_row = old_manifest.format_version >= _FIRST_FORMAT_WITH_EXAMPLE_ROW
    if had_example_row and not has_example_row(old_card):
        # A merge by lines would restore those values of a deleted example that have changed.
        new_card = remove_example_row(new_card)
    return merge_cards(old_card, str(old_card_path), base_digests, new_card)


def _render_format_1_card(manifest: Manifest) -> str:
    """Return the card that was generated for `manifest` of format 1, which has no line digests."""
    settings = manifest.settings
    if settings.origin == ORIGIN_BUILT:
        flags = {
            "recipe": settings.recipe.name,
            "backend": settings.backend,
            "limit": settings.limit,
        }
        arguments = ["lgdata", "build", settings.source]
        for name, value in (flags | settings.options).items():
            if value is not None:
                arguments += [f"--{name}", sanitize_text(value)]
        command = shlex.join([*arguments, "--mesh"] if settings.mesh else arguments)
    else:
        command = format_rebuild_command(manifest)
    return _render_template("dataset-format-1.md", manifest, command=command)


def _render_template(template_name: str, manifest: Manifest, **variables: object) -> str:
    body = TEMPLATES.get_template(template_name).render(
        manifest=manifest,
        is_built=manifest.settings.origin == ORIGIN_BUILT,
        first_split=manifest.list_hub_configs()[DEFAULT_CONFIG][0].split,
        has_excluded=bool(manifest.retention.overall.excluded),
        **variables,
    )
    return join_card(_build_metadata(manifest), f"\n{body}")


def _build_metadata(manifest: Manifest) -> dict[str, Any]:
    # `datasets` caches a directory by its name and `configs`. Each file name has a digest, so
    # changed tables miss that cache.
    configs = []
    for config_name, table_files in manifest.list_hub_configs().items():
        paths_by_split: dict[str, list[str]] = {}
        for table_file in table_files:
            paths_by_split.setdefault(table_file.split, []).append(table_file.path)
        data_files = [{"split": name, "path": paths} for name, paths in paths_by_split.items()]
        configs.append({"config_name": config_name, "data_files": data_files})
    return {
        "pretty_name": sanitize_text(f"{manifest.source.title} landmarks"),
        **get_license_metadata(manifest.source.licence),
        "task_categories": ["tabular-regression"],
        "tags": ["gaze-estimation", "facial-landmarks", "lgdata"],
        "size_categories": [get_size_category(manifest.retention.overall.kept)],
        "configs": configs,
        "dataset_info": build_dataset_info(manifest),
    }


def get_size_category(row_count: int) -> str:
    """Return the Hub's `size_categories` value for `row_count`."""
    digit_count = len(str(row_count))
    return _SIZE_CATEGORIES[max(digit_count - 3, 0)]


def _list_columns(configs: list[Manifest]) -> list[_ColumnEntry]:
    """Return the columns of all `configs`, with those from the source's labels last."""
    entries: dict[tuple[str, str], _ColumnEntry] = {}
    for config in configs:
        for field in config.settings.get_schema():
            description = COLUMNS[field.name].description if field.name in COLUMNS else None
            entry = _ColumnEntry(field.name, _format_type(field.type), description, [])
            entries.setdefault((entry.name, entry.type), entry).config_names.append(
                config.config_name
            )
    return sorted(entries.values(), key=lambda entry: entry.description is None)


def _format_type(dtype: pa.DataType) -> str:
    if pa.types.is_fixed_size_list(dtype):
        return f"{dtype.list_size} x float32"
    return f"float{dtype.bit_width}" if pa.types.is_floating(dtype) else str(dtype)
