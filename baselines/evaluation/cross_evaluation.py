"""Scoring the entries of `reproduce` on one test dataset, on rows that they have in common."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.experiment_entries import Entry
from lgdata.baselines.evaluation.frames import Frame
from lgdata.baselines.evaluation.intervals import compute_jackknife_interval
from lgdata.baselines.evaluation.paper_results import PAPER_ERRORS
from lgdata.baselines.evaluation.recipe_mismatch import RecipeMismatch
from lgdata.baselines.evaluation.result_records import (
    DatasetResult,
    EntryResult,
    ErrorDifference,
    ErrorSummary,
    TrainTestResult,
)
from lgdata.baselines.evaluation.scoring import ScoredPredictions, is_predictions, score_candidate
from lgdata.baselines.evaluation.selection import RowSelection, compute_retention, select_rows
from lgdata.baselines.feature_table import factorize_names
from lgdata.baselines.runs import Run
from lgdata.baselines.warning_labels import label_warnings, suppress_warnings
from lgdata.dataset.arrays import to_numpy
from lgdata.errors import LgdataError
from lgdata.geometry.directions import angular_error

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoringTarget:
    """A test dataset, with the options that decide which of its rows are scored."""

    name: str
    dataset: LoadedDataset
    crops: Sequence[LoadedDataset]
    all_rows: RowSelection  # Those of every split that match the filter.
    split: str | None
    frame: Frame

    def select_rows(self, entries: Sequence[Entry]) -> RowSelection:
        """Select the rows that none of `entries` was trained on."""
        candidates = []
        for entry in entries:
            # The seeds of a model that `reproduce` trained have the same training rows.
            candidates += entry.candidates[self.name][: 1 if entry.trained_on else None]
        selection = select_rows(self.dataset, candidates, self.split)
        mask = selection.mask & self.all_rows.mask
        if self.split and selection.overlap:  # An explicit split is selected whole.
            mask = mask & ~selection.overlap.is_seen_subject
        if not mask.any():
            condition = " and matches the filter" if self.all_rows.filter else ""
            raise LgdataError(
                f"No row of {self.name} ({selection.split}) is of a new subject{condition}."
            )
        split_mask = self.dataset.get_split_mask(selection.split) & self.all_rows.mask
        left_out_count = int(split_mask.sum() - mask.sum())
        return replace(
            selection, mask=mask, left_out_count=left_out_count, filter=self.all_rows.filter
        )

    def score_candidate(self, candidate: Any, selection: RowSelection) -> ScoredPredictions:
        return score_candidate(candidate, self.dataset, selection, self.crops, self.frame)


@dataclass(frozen=True)
class _EntryErrors:
    """The errors of one entry in degrees, on the m rows for which every seed has a prediction."""

    mask: np.ndarray  # (n,) over all rows of the dataset.
    angular: list[np.ndarray]  # (m,) for each seed.
    axis: list[np.ndarray]  # (m, 2) pitch and yaw, for each seed.
    recipe_mismatch: RecipeMismatch | None

    def filter_rows(self, mask: np.ndarray) -> _EntryErrors:
        """Keep the rows in the (n,) `mask`."""
        is_kept = mask[self.mask]
        return _EntryErrors(
            self.mask & mask,
            [errors[is_kept] for errors in self.angular],
            [errors[is_kept] for errors in self.axis],
            self.recipe_mismatch,
        )

    def summarize_errors(self) -> ErrorSummary:
        return ErrorSummary.average_over_seeds(
            [
                ErrorSummary(
                    float(angular.mean()),
                    float(angular.std()),
                    len(angular),
                    *axis.mean(axis=0).tolist(),
                )
                for angular, axis in zip(self.angular, self.axis, strict=True)
            ]
        )


@dataclass
class _DatasetScores:
    errors: dict[Entry, _EntryErrors] = field(default_factory=dict)
    unscored: dict[str, str] = field(default_factory=dict)  # The reason, by an entry's label.

    def skip_entry(self, entry: Entry, target: ScoringTarget, reason: str) -> None:
        log.warning("%s is not scored on %s: %s", entry.label, target.name, reason)
        self.unscored[entry.label] = reason


def check_entries(target: ScoringTarget, entries: Sequence[Entry]) -> None:
    """Raise if one of `entries` has unknown training rows, and cannot be scored on `target`."""
    for entry in entries:
        for candidate in entry.candidates.get(target.name, []):
            if isinstance(candidate, Run) and not candidate.task.has_unknown_data:
                continue
            single_entry = replace(entry, candidates={target.name: [candidate]})
            try:
                with suppress_warnings():  # Scoring repeats them.
                    selection = target.select_rows([single_entry])
                    if is_predictions(candidate):
                        target.score_candidate(candidate, selection)
            except LgdataError as error:
                raise LgdataError(t"The entry {entry.name!r}: {error}") from error


def score_dataset(
    target: ScoringTarget,
    entries: Sequence[Entry],
    pair_datasets: dict[str, LoadedDataset],
    variant_names: Sequence[str],
) -> tuple[DatasetResult, list[TrainTestResult]]:
    """Score `entries` on `target`: all on the same rows, and by the paper's protocol.

    Args:
        target: The test dataset.
        entries: Those of one training set are consecutive.
        pair_datasets: The training datasets that get a `TrainTestResult`, by name.
        variant_names: The entries of an ablation. The first is the reference.
    """
    scores = _DatasetScores()
    selections = _select_rows_by_group(target, entries, scores)
    common_selection = _select_common_rows(target, selections, scores)
    common_mask = np.zeros(len(target.dataset.table), bool)
    if common_selection:
        common_mask = common_selection.mask
    pair_results = []
    for group, selection in selections.items():
        train_dataset = pair_datasets.get(group[0].trained_on or "")
        mask = common_mask | selection.mask if train_dataset else common_mask
        if not mask.any():
            continue
        # One pass of predictions serves both sets of rows.
        group_errors = _score_group(target, group, replace(selection, mask=mask), scores)
        if train_dataset and group_errors:
            pair_results.append(_summarize_pair(target, train_dataset, selection, group_errors))
        for entry, errors in group_errors.items():
            scores.errors[entry] = errors.filter_rows(common_mask)
    result = DatasetResult(target.name, is_partial(target.dataset), unscored=scores.unscored)
    if common_selection and scores.errors:
        result = _summarize_dataset(result, target, common_selection, scores.errors, variant_names)
    return result, pair_results


def is_partial(dataset: LoadedDataset) -> bool:
    return bool(dataset.manifest and dataset.manifest.partial)


def _select_rows_by_group(
    target: ScoringTarget, entries: Sequence[Entry], scores: _DatasetScores
) -> dict[tuple[Entry, ...], RowSelection]:
    """Select rows for the `entries` of each training set together, and for the others singly."""
    selections = {}
    covering_entries = [entry for entry in entries if target.name in entry.candidates]
    for _, members in groupby(covering_entries, lambda entry: entry.trained_on or entry):
        group = tuple(members)
        label = replace(group[0], name=", ".join(entry.name for entry in group)).label
        try:
            with label_warnings(f"{label}, scored on {target.name}"):
                selection = target.select_rows(group)
        except LgdataError as error:
            # One entry that was trained on every subject must not empty the column.
            for entry in group:
                scores.skip_entry(entry, target, str(error).partition(". ")[0].rstrip(".") + ".")
        else:
            selections[group] = selection
    return selections


def _select_common_rows(
    target: ScoringTarget, selections: dict[tuple[Entry, ...], RowSelection], scores: _DatasetScores
) -> RowSelection | None:
    """Select rows for all entries in `selections`, or return None if none is new to all."""
    if len(selections) <= 1:
        return next(iter(selections.values()), None)
    entries = [entry for group in selections for entry in group]
    try:
        with suppress_warnings():  # Each group has logged its own.
            return target.select_rows(entries)
    except LgdataError:
        for entry in entries:
            scores.skip_entry(entry, target, "no selected row is new to all entries.")
        return None


def _score_group(
    target: ScoringTarget, group: Sequence[Entry], selection: RowSelection, scores: _DatasetScores
) -> dict[Entry, _EntryErrors]:
    """Return the errors of each entry of `group` whose inputs `target` has."""
    group_errors = {}
    for entry in group:
        seed_errors = []
        for index, candidate in enumerate(entry.candidates[target.name]):
            label = f"{entry.label}, scored on {target.name}"
            # Another seed of the same model would repeat the warnings.
            is_repeat = index > 0 and entry.trained_on
            try:
                with suppress_warnings() if is_repeat else label_warnings(label):
                    scored = target.score_candidate(candidate, selection)
            except LgdataError as error:
                scores.skip_entry(entry, target, str(error))
                break
            try:
                seed_errors.append(_compute_errors(scored, len(selection.mask)))
            except LgdataError as error:
                raise LgdataError(t"{label}: {error}") from error
        else:
            group_errors[entry] = _combine_seeds(seed_errors)
    return group_errors


def _compute_errors(scored: ScoredPredictions, row_count: int) -> _EntryErrors:
    mask = np.zeros(row_count, bool)
    mask[scored.rows.row_indices] = True
    return _EntryErrors(mask, [scored.angular_errors], [scored.axis_errors], scored.recipe_mismatch)


def _combine_seeds(seed_errors: list[_EntryErrors]) -> _EntryErrors:
    mask = np.logical_and.reduce([errors.mask for errors in seed_errors])
    seed_errors = [errors.filter_rows(mask) for errors in seed_errors]
    return _EntryErrors(
        mask,
        [errors.angular[0] for errors in seed_errors],
        [errors.axis[0] for errors in seed_errors],
        next(filter(None, (errors.recipe_mismatch for errors in seed_errors)), None),
    )


def _find_common_rows(
    target: ScoringTarget, selection: RowSelection, errors: dict[Entry, _EntryErrors]
) -> np.ndarray:
    """Return a mask of the rows in `selection` for which all entries have `errors`."""
    mask = np.logical_and.reduce([selection.mask, *(item.mask for item in errors.values())])
    if not mask.any():
        counts = [f"{entry.label} {item.mask.sum():,}" for entry, item in errors.items()]
        raise LgdataError(
            f"The entries have no row of {target.name} in common. Their predicted rows: "
            f"{', '.join(counts)}."
        )
    return mask


def _summarize_pair(
    target: ScoringTarget,
    train_dataset: LoadedDataset,
    selection: RowSelection,
    errors: dict[Entry, _EntryErrors],
) -> TrainTestResult:
    """Summarize the `errors` of the models that were trained on `train_dataset`."""
    dataset = target.dataset
    mask = _find_common_rows(target, selection, errors)
    entry = next(iter(errors))
    run: Run = entry.candidates[target.name][0]
    gaze = to_numpy(dataset.table["gaze"].filter(mask)).astype("f4")
    assert entry.trained_on
    return TrainTestResult(
        trained_on=entry.trained_on,
        tested_on=target.name,
        partial=is_partial(train_dataset) or is_partial(dataset),
        paper=_get_paper_errors(train_dataset, dataset) if selection.filter is None else {},
        ours={
            entry.name: item.filter_rows(mask).summarize_errors() for entry, item in errors.items()
        },
        split=selection.split,
        baseline=float(angular_error(np.array(run.mean_gaze), gaze).mean()),
        retention=compute_retention(dataset, selection),
        left_out=selection.left_out_count,
        has_subject_groups=dataset.has_subject_groups,
        recipe_mismatch=errors[entry].recipe_mismatch,
    )


def _summarize_dataset(
    result: DatasetResult,
    target: ScoringTarget,
    selection: RowSelection,
    errors: dict[Entry, _EntryErrors],
    variant_names: Sequence[str],
) -> DatasetResult:
    """Return `result` with the `errors` of all entries on their common rows."""
    mask = _find_common_rows(target, selection, errors)
    group_names, group_indices = factorize_names(target.dataset.subject_groups.filter(mask))
    references = {
        entry.trained_on: item.filter_rows(mask)
        for entry, item in errors.items()
        if entry.trained_on and entry.name in variant_names[:1]
    }
    entry_results = []
    for entry, own_errors in errors.items():
        common_errors = own_errors.filter_rows(mask)
        difference = None
        if entry.trained_on in references and entry.name in variant_names[1:]:
            reference = references[entry.trained_on]
            difference = _compute_difference(common_errors, reference, group_indices)
        entry_results.append(
            EntryResult(
                entry.name,
                entry.trained_on,
                common_errors.summarize_errors(),
                compute_jackknife_interval(np.mean(common_errors.angular, axis=0), group_indices),
                int(own_errors.mask.sum()),
                difference,
                own_errors.recipe_mismatch,
            )
        )
    return replace(
        result,
        split=selection.split,
        count=int(mask.sum()),
        subjects=len(group_names),
        left_out=selection.left_out_count,
        seen_people=int(selection.overlap.is_seen_subject[mask].sum()) if selection.overlap else 0,
        retention=compute_retention(target.dataset, selection),
        entries=entry_results,
    )


def _compute_difference(
    errors: _EntryErrors, reference: _EntryErrors, group_indices: np.ndarray
) -> ErrorDifference:
    """Return `errors` minus `reference`, paired by seed and by row."""
    differences = np.subtract(errors.angular, reference.angular, dtype=float)
    seed_means = differences.mean(axis=1)
    return ErrorDifference(
        float(seed_means.mean()),
        float(seed_means.std(ddof=1)) if len(seed_means) > 1 else None,
        compute_jackknife_interval(differences.mean(axis=0), group_indices),
    )


def _get_paper_errors(
    train_dataset: LoadedDataset, test_dataset: LoadedDataset
) -> dict[str, ErrorSummary]:
    """Return the paper's errors by model, if both datasets are complete sources of the paper."""
    sources = []
    for dataset in (train_dataset, test_dataset):
        manifest = dataset.manifest
        if not (manifest and manifest.is_complete_paper_source and dataset.is_whole_source):
            return {}
        sources.append(manifest.settings.source)
    errors_by_model = PAPER_ERRORS.get((sources[0], sources[1]), {})
    return {model_name: ErrorSummary(*error) for model_name, error in errors_by_model.items()}
