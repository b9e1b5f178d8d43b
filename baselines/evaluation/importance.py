"""`lgdata importance`: permutation importance, as in the paper's section III-D."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lgdata.baselines.data import DatasetLike, LoadedDataset, open_dataset
from lgdata.baselines.evaluation.display_names import format_dataset_name
from lgdata.baselines.evaluation.recipe_mismatch import RecipeMismatch
from lgdata.baselines.evaluation.report_key import compute_report_key
from lgdata.baselines.evaluation.scoring import check_predictions, score_candidate
from lgdata.baselines.evaluation.selection import RowSelection, format_selection, select_rows
from lgdata.baselines.feature_table import FeatureTable
from lgdata.baselines.leakage import matches_training_statistics
from lgdata.baselines.runs import Run, load_run
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.prefetch import prefetch_map
from lgdata.concurrency.progress import create_progress_bar
from lgdata.errors import Argument, LgdataError
from lgdata.geometry.directions import angular_error
from lgdata.io.outputs import reserve_outputs, resolve_output_path
from lgdata.io.text import format_table
from lgdata.reporting.tables import ResultTable, format_html_document

if TYPE_CHECKING:
    import polars as pl

_HEADER = ("permuted", "increase", "SD")
_MAX_BATCH_ROWS = 20_000  # Several permutations of a small split go through the model together.


@dataclass(frozen=True)
class ErrorIncrease:
    """The increase in mean angular error in degrees: its mean and SD over the permutations."""

    mean: float
    std: float


@dataclass(frozen=True, repr=False)
class Importance:
    """The result of `importance`. Errors are in degrees.

    Attributes:
        model: The name of the run's model.
        dataset: The name of the dataset.
        split: The scored split, or `"all"`.
        count: The number of scored rows.
        repeats: The number of permutations of each group.
        error: The mean angular error with no feature permuted.
        groups: The increase in error, by the name of the permuted feature group.
        trained_on: The number of scored rows that the run was trained or validated on.
        recipe_mismatch: The recipes of the run and the dataset, if they differ.
        config: The scored config, if the dataset has several.
    """

    model: str
    dataset: str
    split: str
    count: int
    repeats: int
    error: float
    groups: dict[str, ErrorIncrease]
    trained_on: int = 0
    recipe_mismatch: RecipeMismatch | None = None
    config: str | None = None

    @property
    def table(self) -> pl.DataFrame:
        """A Polars table with the columns `group`, `increase` and `std`."""
        import polars as pl

        return pl.DataFrame(self._list_rows(), ["group", "increase", "std"], orient="row")

    def __repr__(self) -> str:
        return f"{self._format_summary()}\n\n{format_table(_HEADER, self._list_rows())}"

    def _repr_html_(self) -> str:
        table = ResultTable("", _HEADER, self._list_rows())
        return format_html_document(self._format_summary(), table)

    def _list_rows(self) -> list[tuple[str, float, float]]:
        return [(name, increase.mean, increase.std) for name, increase in self.groups.items()]

    def _format_summary(self) -> str:
        dataset_name = format_dataset_name(self.dataset, self.config)
        lines = [
            f"{self.model} on {dataset_name} ({self.split}): {self.count:,} rows, {self.repeats:,} "
            f"repeats, error {self.error:.2f} degrees"
        ]
        if self.trained_on:
            lines.append(f"The run was trained or validated on {self.trained_on:,} of these rows.")
        if self.recipe_mismatch:
            lines.append(str(self.recipe_mismatch))
        return "\n".join(lines)


def importance(
    run: Run | Path | str,
    dataset: DatasetLike,
    split: str | None = None,
    *,
    repeats: int = 1000,
    seed: int = 0,
    figure: Path | str | None = None,
    overwrite: bool = False,
) -> Importance:
    """Measure the increase in error when each feature group is permuted across the rows.

    Args:
        run: As for `load_run`.
        dataset: A directory, a Hub id or an in-memory table, as for `evaluate`.
        split: A split, or `"all"`. By default the validation split, as in the paper. If there is
            none, or the run may have been fitted on it, the default is that of `evaluate`.
        repeats: The number of permutations of each group.
        seed: The random seed of the permutations.
        figure: An output PNG or PDF file for the paper's Figure 6.
        overwrite: Replace a `figure` that this call would not generate again.
    """
    if repeats < 1:
        raise LgdataError(t"{Argument('repeats')} must be at least 1, not {repeats}.")
    figure_path = resolve_output_path(figure, suffixes=(".png", ".pdf")) if figure else None
    run = load_run(run)
    loaded_dataset = open_dataset(dataset, run.task.recipe)
    cache_key = None
    if figure_path:
        cache_key = compute_report_key([run], [loaded_dataset], split, repeats, seed)
    with reserve_outputs([figure_path], cache_key, overwrite=overwrite):
        result = measure_importance(run, loaded_dataset, split, repeats, seed)
        if figure_path:
            dataset_name = format_dataset_name(result.dataset, result.config)
            draw_importance_figure([figure_path], {dataset_name: result})
    return result


def draw_importance_figure(output_paths: list[Path], results: dict[str, Importance]) -> None:
    """Write Figure 6 to each of `output_paths`, from one model's `results` by dataset name."""
    from lgdata.reporting.plots import draw_importance

    series = {}
    for dataset_name, result in results.items():
        label = f"{dataset_name}\n{format_selection(result.split, result.count)}"
        if result.recipe_mismatch:
            label += f"\n{result.recipe_mismatch.format_label()}"
        series[label] = {name: (group.mean, group.std) for name, group in result.groups.items()}
    first_result = next(iter(results.values()))
    title = f"{first_result.model}: SD over {first_result.repeats:,} permutations"
    draw_importance(output_paths, title, series)


def measure_importance(
    run: Run, dataset: LoadedDataset, split: str | None, repeats: int, seed: int
) -> Importance:
    """Permute each feature group of `run` `repeats` times within the `split` of `dataset`."""
    feature_groups = run.features.get_group_indices()
    if not feature_groups:
        raise LgdataError(f"{run.task.model} has no landmark groups to permute.")
    selection = select_rows(dataset, [run], split) if split else _select_default_rows(run, dataset)
    scored = score_candidate(run, dataset, selection)
    rows = scored.rows
    unpermuted_error = float(scored.angular_errors.mean())
    increases = {}
    with create_progress_bar("importance", repeats * len(feature_groups), "repeats") as progress:
        for name, column_indices in feature_groups.items():
            errors = []
            for batch_errors in _compute_permuted_errors(run, rows, column_indices, repeats, seed):
                errors += batch_errors
                progress.update(len(batch_errors))
            mean_increase = float(np.mean(errors)) - unpermuted_error
            increases[name] = ErrorIncrease(mean_increase, float(np.std(errors)))
    overlap = selection.overlap
    return Importance(
        model=run.task.model,
        dataset=dataset.display_name,
        split=selection.split,
        count=len(rows),
        repeats=repeats,
        error=unpermuted_error,
        groups=increases,
        trained_on=int(overlap.is_seen_row[rows.row_indices].sum()) if overlap else 0,
        recipe_mismatch=scored.recipe_mismatch,
        config=dataset.config_name,
    )


def _select_default_rows(run: Run, dataset: LoadedDataset) -> RowSelection:
    """Select the validation split if `run` was not fitted on it, and else the default rows."""
    if "validation" in dataset.splits:
        selection = select_rows(dataset, [run], "validation")
        is_seen = selection.overlap and selection.overlap.is_seen_subject[selection.mask].any()
        # Validation rows count as seen. They were held out if this is the only training dataset.
        training_digests = {source.digest for source in [*run.task.data, *run.task.inherited]}
        # The same rows have another digest in another format version.
        is_only_dataset = training_digests == {dataset.provenance.digest} or (
            len(training_digests) == 1 and matches_training_statistics(run, dataset)
        )
        is_held_out = is_only_dataset and not run.task.is_leave_one_out
        if is_held_out or not is_seen:
            return selection
    return select_rows(dataset, [run])


def _compute_permuted_errors(
    run: Run, rows: FeatureTable, column_indices: list[int], repeats: int, seed: int
) -> Iterator[list[float]]:
    """Yield batches of mean errors in degrees, one per permutation of `column_indices`."""
    cpu_count = get_cpu_count()
    batch_size = max(1, min(_MAX_BATCH_ROWS // len(rows), math.ceil(repeats / cpu_count)))
    group_values = rows.features[:, column_indices]

    def score_batch(first_repeat: int) -> list[float]:
        permutations = [
            np.random.default_rng([seed, repeat]).permutation(len(rows))
            for repeat in range(first_repeat, min(first_repeat + batch_size, repeats))
        ]
        features = np.tile(rows.features, (len(permutations), 1))
        features[:, column_indices] = group_values[np.concatenate(permutations)]
        gaze = run.regressor(features).reshape(len(permutations), len(rows), 3)
        check_predictions(run.task.model, gaze, rows)
        return angular_error(gaze, rows.gaze).mean(axis=1).tolist()

    return prefetch_map(score_batch, range(0, repeats, batch_size), cpu_count)
