"""The rule for which rows are scored. It is the same for runs, predictions files and objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.row_filter import (
    compute_filter_mask,
    compute_subset_retention,
    describe_filter_columns,
)
from lgdata.baselines.leakage import TrainTestOverlap, find_overlap
from lgdata.baselines.runs import Run
from lgdata.errors import Argument, LgdataError
from lgdata.io.text import sanitize_text

_UNKNOWN_DATA_CANDIDATES = "predictions, fitted objects and weights imported without their dataset"


@dataclass(frozen=True)
class RowSelection:
    """The rows on which a set of candidates is scored."""

    split: str  # A split name, or "all".
    mask: np.ndarray  # (n,) bool over all rows of the dataset.
    left_out_count: int  # Rows of `split` that are excluded because of `overlap`.
    overlap: TrainTestOverlap | None  # The union over the runs. None if no candidate is a run.
    filter: str | None = None  # The SQL condition that every selected row matches.
    requested_split: str | None = None  # The user's argument, to which an array is aligned.


def select_rows(
    dataset: LoadedDataset,
    candidates: Sequence[object],
    split: str | None = None,
    filter: str | None = None,
) -> RowSelection:
    """Select the rows of `dataset` on which all `candidates` are scored.

    An explicit `split` is selected whole. The default is the test split, minus the rows and
    subjects that any run was trained or validated on. A run records its training data, which allows
    two exceptions if every candidate is a run: a dataset that is new to all of them is selected
    whole, and one with no unseen test row is selected minus the training subjects. A single
    in-memory table counts as a test split.

    Args:
        dataset: The dataset to score.
        candidates: Runs, and files or objects, whose training data is unknown.
        split: A split name, `"all"`, or None for the default.
        filter: An SQL condition that narrows these rows further.
    """
    runs = [candidate for candidate in candidates if isinstance(candidate, Run)]
    overlap = find_overlap(runs, dataset) if runs else None
    requested_split = split
    if split:
        split = dataset.resolve_split_name(split)
        mask = dataset.get_split_mask(split)
    elif not dataset.has_splits:
        split = "all"
        mask = _select_from_single_table(dataset, overlap)
    elif overlap and sum(not run.task.has_unknown_data for run in runs) == len(candidates):
        split, mask = _select_for_runs(dataset, overlap)
    else:
        split = "test"
        mask = _select_for_unknown_training_data(dataset, overlap)
    is_left_out = dataset.get_split_mask(split) & ~mask
    if filter is not None:
        is_match = compute_filter_mask(dataset, filter)
        if not (mask & is_match).any():
            raise LgdataError(
                t"{Argument('filter')} {filter!r} matches no selected row of {dataset.label} "
                t"({format_selection(split, int(mask.sum()))}). In these rows:"
                t"{describe_filter_columns(dataset, filter, mask)}"
            )
        mask = mask & is_match
        is_left_out &= is_match
    return RowSelection(split, mask, int(is_left_out.sum()), overlap, filter, requested_split)


def compute_retention(dataset: LoadedDataset, selection: RowSelection) -> float | None:
    """Return the kept fraction of the samples in the split and filter of `selection`, if known."""
    if selection.filter is None:
        return dataset.get_retention_rate(selection.split)
    return compute_subset_retention(dataset, selection.split, selection.filter)


def format_selection(split: str, row_count: int, filter: str | None = None) -> str:
    """Return the phrase by which a report names its `split`, `row_count` and `filter`."""
    scope = "all splits" if split == "all" else f"{split} split"
    condition = f" where {sanitize_text(filter)}" if filter else ""
    return f"{scope}, {row_count:,} rows{condition}"


def _select_for_runs(dataset: LoadedDataset, overlap: TrainTestOverlap) -> tuple[str, np.ndarray]:
    if not overlap.is_seen_subject.any():
        return "all", dataset.get_split_mask("all")
    if "test" in dataset.splits:
        mask = _find_unseen_test_rows(dataset, overlap)
        if mask.any():
            return "test", mask
    return "all", _exclude_seen_rows(dataset, overlap.is_seen_subject)


def _select_from_single_table(
    dataset: LoadedDataset, overlap: TrainTestOverlap | None
) -> np.ndarray:
    """Return the rows of a table without splits, which the user has chosen as the test set."""
    if overlap is None:
        return dataset.get_split_mask("all")
    is_seen = overlap.is_seen_row if dataset.may_share_subjects else overlap.is_seen_subject
    return _exclude_seen_rows(dataset, is_seen)


def _exclude_seen_rows(dataset: LoadedDataset, is_seen: np.ndarray) -> np.ndarray:
    if is_seen.all():
        raise LgdataError(
            t"Every subject of {dataset.label} was used in training, so no row is left to score. "
            t"To score training rows, pass {Argument('split')}."
        )
    return ~is_seen


def _select_for_unknown_training_data(
    dataset: LoadedDataset, overlap: TrainTestOverlap | None
) -> np.ndarray:
    if "test" not in dataset.splits:
        raise LgdataError(
            t"{dataset.label} has no test split, and {_UNKNOWN_DATA_CANDIDATES} "
            t"do not record their training rows. Pass {Argument('split')} with one of: "
            t"{', '.join([*dataset.splits, 'all'])}."
        )
    if overlap is None:
        return dataset.get_split_mask("test")
    mask = _find_unseen_test_rows(dataset, overlap)
    if not mask.any():
        raise LgdataError(
            t"A run was trained on every subject in the test split of {dataset.label}, and "
            t"{_UNKNOWN_DATA_CANDIDATES} are scored only on that split by default. "
            t"Pass {Argument('split')}."
        )
    return mask


def _find_unseen_test_rows(dataset: LoadedDataset, overlap: TrainTestOverlap) -> np.ndarray:
    test_mask = dataset.get_split_mask("test")
    is_seen = overlap.is_seen_subject
    if dataset.may_share_subjects:
        # These splits may share a group by design, so only the identical rows count as seen.
        other_groups = dataset.subject_groups.filter(~test_mask).unique()
        is_shared = pc.is_in(dataset.subject_groups, other_groups).to_numpy()
        is_seen = overlap.is_seen_row | (overlap.is_seen_subject & ~is_shared)
    return test_mask & ~is_seen
