"""`lgdata compare`: paired comparison of several candidates on their common rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

from lgdata.baselines.data import (
    DatasetLike,
    DatasetNames,
    LoadedDataset,
    open_configs,
    open_datasets,
)
from lgdata.baselines.evaluation.comparison_result import (
    Comparison,
    ComparisonRow,
    draw_comparison,
    draw_group_comparison,
)
from lgdata.baselines.evaluation.display_names import disambiguate_names
from lgdata.baselines.evaluation.frames import Frame
from lgdata.baselines.evaluation.groups import RowGroups, assign_groups
from lgdata.baselines.evaluation.intervals import Estimate, compute_jackknife_interval
from lgdata.baselines.evaluation.pairing import PairedEntry, pair_entries, select_config_rows
from lgdata.baselines.evaluation.prediction_table import DEFAULT_NAME, is_prediction_mapping
from lgdata.baselines.evaluation.report import attach_row_table
from lgdata.baselines.evaluation.report_files import (
    ROWS_FILE,
    build_row_table,
    get_figure_paths,
    remove_stale_figure,
    resolve_report_paths,
    write_report_tables,
    write_row_table,
)
from lgdata.baselines.evaluation.report_key import compute_report_key
from lgdata.baselines.evaluation.scoring import (
    Candidate,
    OpenCandidate,
    ScoredPredictions,
    check_frame,
    get_training_recipe,
    is_predictions,
    open_candidate,
    score_candidate,
)
from lgdata.errors import Argument, LgdataError
from lgdata.io.outputs import reserve_outputs
from lgdata.io.text import sanitize_text

MIN_ENTRIES = 2
MAX_ENTRIES = 50
_REPORT_STEM = "comparison"
_GROUPS_STEM = "groups"


def compare(
    dataset: DatasetLike,
    entries: Sequence[Candidate] | Mapping[str, Candidate],
    out: Path | str | None = None,
    *,
    split: str | None = None,
    filter: str | None = None,
    group_by: str | None = None,
    bins: Sequence[float] | None = None,
    frame: Frame | Mapping[str, Frame] = "normalised",
    on: Mapping[str, DatasetLike] | None = None,
    crops: DatasetNames | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Compare models by their paired differences, on the rows common to all of them.

    Args:
        dataset: A directory, a Hub id or an in-memory table. Without `:CONFIG`, each entry's config
            is chosen as for `evaluate`, and rows of different configs are paired by id.
        entries: Two or more runs, predictions or fitted objects, as for `evaluate`. The keys of a
            dict are their names.
        out: A directory for `comparison.md`, `.tex`, `.json`, `.png` and `.pdf`, `rows.csv`, and
            with `group_by` also `groups.png` and `.pdf`.
        split: As for `evaluate`. The default is chosen once, for all entries together.
        filter: As for `evaluate`. A row must match it in every entry's config.
        group_by: As for `evaluate`, with the values of the first entry's config.
        bins: As for `evaluate`.
        frame: As for `evaluate`: of all given predictions, or by entry name.
        on: By entry name, another build of the same samples, such as one by another detector. The
            entry is scored on it instead of `dataset`, and the rows are paired by id.
        crops: The output of `crops` for `dataset`, for resnet18.
        overwrite: Replace files in `out` that this call would not generate again.
    """
    given_names, given_entries = _split_entries(entries)
    fallback_names = given_names or [DEFAULT_NAME] * len(given_entries)
    candidates = list(map(open_candidate, given_entries, fallback_names, strict=True))
    frames = _resolve_frames(frame, given_names, candidates)
    input_paths = [candidate for candidate in candidates if isinstance(candidate, Path)]
    figure_stems = [_REPORT_STEM] if group_by is None else [_REPORT_STEM, _GROUPS_STEM]
    output_paths = resolve_report_paths(out, _REPORT_STEM, figure_stems, input_paths)
    datasets = _open_entry_datasets(dataset, on or {}, given_names, candidates)
    crop_datasets = open_datasets(crops)
    config_rows = select_config_rows(datasets, candidates, split, filter)
    groups = assign_groups(datasets[0], config_rows[0].selection.mask, group_by, bins)
    cache_key = None
    if output_paths:
        options = ([rows.selection for rows in config_rows], given_names, frames, groups)
        cache_key = compute_report_key(candidates, [*datasets, *crop_datasets], *options)
    with reserve_outputs(output_paths.values(), cache_key, overwrite=overwrite):
        unpaired = [
            score_candidate(candidate, rows.dataset, rows.selection, crop_datasets, entry_frame)
            for candidate, rows, entry_frame in zip(candidates, config_rows, frames, strict=True)
        ]
        qualifiers = list(map(_get_name_qualifiers, unpaired, given_entries, strict=True))
        names = given_names or disambiguate_names([item.name for item in unpaired], qualifiers)
        paired = dict(zip(names, pair_entries(config_rows, unpaired), strict=True))
        row_table = _concatenate_row_tables(paired, groups)
        result = _summarize_comparison(paired, groups, frames, has_several_datasets=bool(on))
        attach_row_table(result, row_table)
        if output_paths:
            write_row_table(output_paths[ROWS_FILE], row_table)
            _write_report(output_paths, result)
    return result


def _split_entries(
    entries: Sequence[Candidate] | Mapping[str, Candidate],
) -> tuple[list[str], list[Candidate]]:
    """Return the names of `entries`, which are empty unless it is a dict, and its candidates."""
    is_collection = isinstance(entries, Sequence | Mapping) and not isinstance(entries, str)
    if not is_collection or not MIN_ENTRIES <= len(entries) <= MAX_ENTRIES:
        raise LgdataError(
            f"A comparison needs from {MIN_ENTRIES} to {MAX_ENTRIES} runs or files, in a list or a "
            "dict."
        )
    if not isinstance(entries, Mapping):
        return [], list(entries)
    if is_prediction_mapping(entries):
        raise LgdataError("Expected entries by name, found the columns of one table: it has 'id'.")
    names = list(map(str, entries))
    if len(set(map(sanitize_text, names)) - {""}) < len(names):
        raise LgdataError(f"The entries need distinct, non-empty names. Found: {names}.")
    return names, list(entries.values())


def _check_entry_names(parameter: str, values: Mapping[str, object], names: list[str]) -> None:
    """Raise unless each key of `values`, which is the user's `parameter`, is one of `names`."""
    for name in values:
        if name not in names:
            hint = f"The names are: {', '.join(names)}." if names else "Pass the entries as a dict."
            raise LgdataError(t"{Argument(parameter)} names {name!r}, which is no entry. {hint}")


def _resolve_frames(
    frame: Frame | Mapping[str, Frame], names: list[str], candidates: list[OpenCandidate]
) -> list[Frame]:
    """Return the frame of each of `candidates`."""
    if not isinstance(frame, Mapping):
        check_frame(frame, candidates)
        return [frame if is_predictions(candidate) else "normalised" for candidate in candidates]
    _check_entry_names("frame", frame, names)
    frames: list[Frame] = ["normalised"] * len(candidates)
    for name, entry_frame in frame.items():
        check_frame(entry_frame, [candidates[names.index(name)]])
        frames[names.index(name)] = entry_frame
    return frames


def _open_entry_datasets(
    dataset: DatasetLike,
    on: Mapping[str, DatasetLike],
    names: list[str],
    candidates: list[OpenCandidate],
) -> list[LoadedDataset]:
    """Return the config of `dataset`, or of its value in `on`, for each of `candidates`."""
    _check_entry_names("on", on, names)
    recipes = list(map(get_training_recipe, candidates))
    datasets = open_configs(dataset, recipes)
    for name, entry_dataset in on.items():
        index = names.index(name)
        datasets[index] = open_configs(entry_dataset, [recipes[index]])[0]
    return datasets


def _summarize_comparison(
    paired: dict[str, PairedEntry],
    groups: RowGroups | None,
    frames: list[Frame],
    has_several_datasets: bool,
) -> Comparison:
    """Summarize the `paired` entries. `groups` covers all rows of the first entry's config."""
    entries = list(paired.values())
    dataset = entries[0].config_rows.dataset
    subject_names, subject_indices = entries[0].scored.rows.index_subject_groups()
    if groups:
        groups = groups.take_rows(entries[0].get_sample_indices())
    errors = {name: entry.compute_errors() for name, entry in paired.items()}
    selections = [entry.config_rows.selection for entry in entries]
    # The common rows are within the test split if that of any config is selected.
    selection = max(selections, key=lambda item: (item.split != "all", item.left_out_count))
    training_samples = np.concatenate([entry.list_training_samples() for entry in entries])
    return Comparison(
        dataset=dataset.display_name,
        split=selection.split,
        count=len(subject_indices),
        subjects=len(subject_names),
        trained_on=len(np.unique(training_samples)),
        entries=[
            replace(
                _summarize_errors([name], errors[name], subject_indices, groups),
                own_rows=entry.own_row_count,
                recipe_mismatch=entry.scored.recipe_mismatch,
                config=entry.config_rows.dataset.config_name,
                dataset=_get_dataset_name(entry.config_rows.dataset)
                if has_several_datasets
                else None,
                retention=entry.config_rows.retention,
                frame=frame,
            )
            for (name, entry), frame in zip(paired.items(), frames, strict=True)
        ],
        differences=[
            _summarize_errors(
                [first, second], errors[first] - errors[second], subject_indices, groups
            )
            for first, second in combinations(paired, 2)
        ],
        left_out=selection.left_out_count,
        has_subject_groups=dataset.has_subject_groups,
        filter=selection.filter,
        group_by=groups.column if groups else None,
    )


def _summarize_errors(
    names: list[str], errors: np.ndarray, subject_indices: np.ndarray, groups: RowGroups | None
) -> ComparisonRow:
    """Summarize (n, 3) angular, pitch and yaw `errors` in degrees, resampling by subject."""
    error, pitch, yaw = (
        Estimate(float(column.mean()), compute_jackknife_interval(column, subject_indices))
        for column in errors.T
    )
    summaries = groups.summarize_errors(errors, subject_indices) if groups else []
    return ComparisonRow(names, error, pitch, yaw, groups=summaries)


def _concatenate_row_tables(paired: dict[str, PairedEntry], groups: RowGroups | None) -> pa.Table:
    tables = []
    for name, entry in paired.items():
        entry_groups = groups.take_rows(entry.get_sample_indices()) if groups else None
        table = build_row_table(entry.scored, entry_groups)
        tables.append(table.add_column(0, "entry", pa.repeat(name, len(table))))
    return pa.concat_tables(tables)


def _get_name_qualifiers(scored: ScoredPredictions, candidate: Candidate) -> dict[str, str]:
    """Return the phrases that may distinguish `candidate` from others, in order of preference."""
    qualifiers = {}
    if scored.run is not None:
        config = scored.run.task
        qualifiers["data"] = "on " + " and ".join(source.name for source in config.data)
        qualifiers["recipe"] = config.recipe.name
        qualifiers["init"] = "fine-tuned" if config.init else ""
        points = config.hyperparameters.points
        qualifiers["points"] = f"{len(points)} points" if points else ""
        for name, value in vars(config.hyperparameters).items():
            if value is not None:
                qualifiers.setdefault(name, f"{name.replace('_', ' ')} {value}")
    if isinstance(candidate, Path | str):
        qualifiers["path"] = str(candidate)
    return qualifiers


def _get_dataset_name(dataset: LoadedDataset) -> str:
    """Return the label of `dataset`, without the absolute path that a report must not disclose."""
    path = Path(dataset.label)
    return "/".join(path.parts[1:][-2:]) if path.is_absolute() else dataset.label


def _write_report(output_paths: dict[str, Path], result: Comparison) -> None:
    write_report_tables(output_paths, _REPORT_STEM, result, result.build_tables())
    draw_comparison(get_figure_paths(output_paths, _REPORT_STEM), result)
    if result.group_by:
        draw_group_comparison(get_figure_paths(output_paths, _GROUPS_STEM), result, result.group_by)
    else:
        remove_stale_figure(output_paths, _GROUPS_STEM)
