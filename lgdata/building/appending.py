"""`lgdata build --append`: merging the samples that are present now into an existing dataset.

The stored rows are read from the dataset's own tables, so that earlier chunks are not needed.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa

from lgdata.building.assemble import DatasetContents
from lgdata.building.configs import find_settings_difference
from lgdata.building.contents import (
    ASSIGNS_SPLITS_KEY,
    assigns_splits,
    check_kept_count,
    format_source_path,
    list_partial_reasons,
)
from lgdata.building.output_dataset import Config, OutputDataset
from lgdata.building.plan import BuildPlan
from lgdata.building.row_index import HAS_DIFFERENT_GAZE, build_row_index, join_indices
from lgdata.building.row_merge import (
    IS_ID_COLLISION,
    IS_LISTED,
    IS_STORED,
    USES_NEW_ROW,
    compute_assigned_splits,
    merge_rows,
)
from lgdata.building.row_store import RowStore
from lgdata.dataset.manifest import BuildSettings, Manifest
from lgdata.dataset.retention import RetentionCounts
from lgdata.dataset.stored_config import StoredConfig
from lgdata.errors import Argument, LgdataError, Message
from lgdata.reasons import Reason
from lgdata.source import SPLITS, Loader

log = logging.getLogger(__name__)

_ROWS_PER_BATCH = 8_192
_LABEL_COLUMNS = ("subject", "camera")  # Not `frame`, which may come from an absent video.


def check_appendable(
    directory: Path, old: Manifest, configs: Sequence[BuildSettings], loader: Loader
) -> None:
    """Raise `LgdataError` unless the dataset `old` in `directory` has exactly these `configs`."""
    records = old.list_configs()
    settings_by_name = {settings.recipe.name: settings for settings in configs}
    stored_names = [record.config_name for record in records]
    if set(stored_names) != set(settings_by_name):
        raise LgdataError(
            t"Cannot append to {directory}: it has the recipes {','.join(stored_names)}, and this "
            t"has {','.join(settings_by_name)}. All configs cover the same samples, so pass "
            t"{Argument('recipe', ','.join(stored_names))}. Adding a config takes a build of all "
            t"samples, without {Argument('append', True)}."
        )
    for record in records:
        stored = StoredConfig(directory, record)
        difference = find_settings_difference(record, settings_by_name[record.config_name])
        if difference is None:
            stored.verify_checksums()
            difference = _find_split_rule_difference(stored, loader)
        if difference is not None:
            raise LgdataError(
                t"Cannot append to {directory}: it is a dataset {difference}. Use the same "
                t"settings, or pass a different {Argument('out')}."
            )


def merge_contents(
    output: OutputDataset,
    plan: BuildPlan,
    contents: Sequence[DatasetContents],
    old: Manifest | None,
) -> list[Config]:
    """Return each config of the dataset `old`, with the rows of its counterpart in `contents`."""
    if old is None:
        return list(contents)
    # Another process may have written the dataset since the build began.
    check_appendable(output.path, old, [item.settings for item in contents], plan.loader)
    contents_by_name = {item.settings.recipe.name: item for item in contents}
    return [
        _merge_config(output, plan, record, contents_by_name[record.config_name])
        for record in old.list_configs()
    ]


def _find_split_rule_difference(stored: StoredConfig, loader: Loader) -> Message | None:
    """Return a phrase if only one of `stored` and `loader` assigns splits from the subjects."""
    was_assigned = stored.manifest.append_record.get(ASSIGNS_SPLITS_KEY)
    is_assigned = assigns_splits(loader)
    if was_assigned is None and is_assigned:  # Formats 1 and 2 do not record it.
        rows = build_row_index(stored.iter_tables)
        splits = compute_assigned_splits(loader, rows["id"], rows["subject"])
        was_assigned = (rows["split"] == splits).all()
    if was_assigned in (None, is_assigned):
        return None
    if was_assigned:
        return "whose splits lgdata assigned, and these labels give their own"
    return "whose splits its labels gave, and these labels give none"


def _merge_config(
    output: OutputDataset, plan: BuildPlan, record: Manifest, new: DatasetContents
) -> DatasetContents:
    """Return the union by id of the stored config `record` and the rows of `new`."""
    stored = StoredConfig(output.path, record)
    tables = chain.from_iterable(
        config.iter_tables(split) for config in (stored, new) for split in SPLITS
    )
    store = RowStore.from_tables(tables, stored.schema, output.directory.work_directory)
    stored_index = build_row_index(partial(_slice_stored_split, store, record))
    new_index = build_row_index(new.iter_tables).with_columns(pl.col("row") + len(stored_index))
    rows = join_indices(stored_index, new_index)
    if not output.overwrite:
        _check_id_collisions(output.path, rows)
    rows = merge_rows(rows, plan.loader, new.source.subject_group_separator)
    counts = _count_reasons(rows["final_reason"])
    check_kept_count(counts)
    if not record.path_prefix:  # Every config has the same samples, so one report is enough.
        _log_changes(rows)
    row_numbers = rows.select(
        "final_split",
        row=pl.when(USES_NEW_ROW).then("row_new").otherwise("row").cast(pl.Int64),
        label_row=pl.coalesce("row_new", "row").cast(pl.Int64),
    )

    def iter_tables(split: str) -> Iterator[pa.Table]:
        for batch in row_numbers.filter(final_split=split).iter_slices(_ROWS_PER_BATCH):
            table = store.take_rows(batch["row"].to_numpy())
            if not batch["row"].equals(batch["label_row"]):
                labels = store.take_rows(batch["label_row"].to_numpy())
                for name in (*_LABEL_COLUMNS, *new.settings.kept_columns):
                    table = table.set_column(table.column_names.index(name), name, labels[name])
            yield table

    unreadable_files = sorted({*new.unreadable_files, *_list_unresolved_files(record, plan)})
    return replace(
        new,
        source=replace(new.source, user_splits=new.source.user_splits or record.source.user_splits),
        iter_tables=iter_tables,
        partial_reasons=list_partial_reasons(new.source, len(rows), counts, unreadable_files),
        sample_count=len(rows),
        unreadable_files=unreadable_files,
    )


def _slice_stored_split(store: RowStore, record: Manifest, split: str) -> list[pa.Table]:
    """Return the rows of `split` from a `store` that starts with all splits of `record`."""
    row_counts = [sum(file.rows for file in record.tables if file.split == name) for name in SPLITS]
    index = SPLITS.index(split)
    return [store.slice_rows(sum(row_counts[:index]), row_counts[index])]


def _check_id_collisions(directory: Path, rows: pl.DataFrame) -> None:
    """Raise `LgdataError` if a new row in the joined `rows` would replace another image's row."""
    ids = rows.filter(IS_ID_COLLISION)["id"]
    if len(ids):
        raise LgdataError(
            t"Cannot append to {directory}: {len(ids):,} of its ids now have different images, "
            t"such as {ids[0]}. If these are further images, give them paths of their own. If "
            t"they replace the earlier ones, also pass {Argument('overwrite', True)}, which keeps "
            t"all other rows."
        )


def _count_reasons(reasons: pl.Series) -> RetentionCounts:
    counts = dict(reasons.drop_nulls().value_counts().iter_rows())
    return RetentionCounts(reasons.null_count(), counts)


def _log_changes(rows: pl.DataFrame) -> None:
    """Report what the merged `rows` add, and warn of changes that affect earlier rows."""
    is_present = pl.col("final_reason").ne_missing(Reason.MISSING_IMAGE.value)
    was_present = IS_STORED & pl.col("reason").ne_missing(Reason.MISSING_IMAGE.value)
    added_count = len(rows.filter(is_present & ~was_present))
    log.info("Adding %s samples to %s.", f"{added_count:,}", f"{len(rows.filter(was_present)):,}")
    moved_ids = rows.filter(was_present & (pl.col("split") != pl.col("final_split")))["id"]
    if len(moved_ids):
        log.warning(
            "%s earlier samples moved to another split, such as %s. A run that was trained "
            "before may have seen the new test split, so train it again.",
            f"{len(moved_ids):,}",
            moved_ids[0],
        )
    relabeled_ids = rows.filter(IS_LISTED & ~USES_NEW_ROW & HAS_DIFFERENT_GAZE)["id"]
    if len(relabeled_ids):
        log.warning(
            "%s samples have a new gaze label but no readable image, such as %s. They keep their "
            "earlier label until you append them with their images.",
            f"{len(relabeled_ids):,}",
            relabeled_ids[0],
        )


def _list_unresolved_files(record: Manifest, plan: BuildPlan) -> list[str]:
    """Return the unreadable files of `record` that `plan` had no opportunity to read again."""
    root = plan.loader.root
    # A loader that lists a directory's files has seen it if a misnamed one was since removed.
    shard_paths = {format_source_path(chunk.file, root) for chunk in plan.chunks} - {"."}
    return [
        name
        for name in record.unreadable
        if not (root / name).exists() and name.rpartition("/")[0] not in shard_paths
    ]
