"""`lgdata reproduce`: every model on every dataset, with the paper's tables and figures."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from lgdata.baselines.data import DatasetLike, DatasetNames, DatasetsLike, LoadedDataset
from lgdata.baselines.evaluation.cross_evaluation import ScoringTarget, check_entries, score_dataset
from lgdata.baselines.evaluation.experiment_datasets import (
    ExperimentDatasets,
    open_experiment_datasets,
)
from lgdata.baselines.evaluation.experiment_entries import Entry, list_candidates, open_entries
from lgdata.baselines.evaluation.experiment_names import format_run_label
from lgdata.baselines.evaluation.experiment_plan import RunId, configure_models, plan_training
from lgdata.baselines.evaluation.frames import Frame
from lgdata.baselines.evaluation.importance import (
    Importance,
    draw_importance_figure,
    measure_importance,
)
from lgdata.baselines.evaluation.leave_one_out import score_leave_one_out
from lgdata.baselines.evaluation.overview_tables import group_variant_cells
from lgdata.baselines.evaluation.report_key import compute_report_key
from lgdata.baselines.evaluation.result_records import RetentionComparison
from lgdata.baselines.evaluation.results import Results
from lgdata.baselines.evaluation.scoring import check_frame
from lgdata.baselines.evaluation.selection import select_rows
from lgdata.baselines.models.registry import PAPER_MODELS, ModelArgument
from lgdata.baselines.runs import Run
from lgdata.baselines.training.parallel_training import TrainingRequest, train_all
from lgdata.baselines.warning_labels import label_warnings
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.dataset.stats import summarize_manifest
from lgdata.errors import Argument, LgdataError
from lgdata.io.files import write_json, write_text
from lgdata.io.outputs import (
    Output,
    lock_output,
    protect_outputs,
    remove_generated_outputs,
    resolve_output_path,
)
from lgdata.reporting.tables import format_latex_document, format_markdown_document

MAX_SEEDS = 100
_MIN_PARALLEL_CPUS = 3  # With fewer, the workers' startup pays off only for many runs.
_DISTRIBUTION_FIGURES = ["figure-4.png", "figure-4.pdf"]
_IMPORTANCE_FIGURES = ["figure-6.png", "figure-6.pdf"]
_ABLATION_FIGURES = ["ablation.png", "ablation.pdf"]
_OUTPUT_FILES = [
    *("tables.md", "tables.tex", "results.json"),
    *_DISTRIBUTION_FIGURES,
    *_IMPORTANCE_FIGURES,
]


def reproduce(
    datasets: DatasetsLike,
    out: Path | str,
    *,
    models: ModelArgument | Sequence[ModelArgument] | Mapping[str, ModelArgument] | None = None,
    test_only: DatasetsLike | None = None,
    union: Mapping[str, Sequence[DatasetLike]] | None = None,
    entry: Mapping[str, Any] | None = None,
    variant: Mapping[str, Mapping[str, Any]] | None = None,
    filter: str | None = None,
    split: str | None = None,
    frame: Frame = "normalised",
    seeds: int = 1,
    seed: int = 0,
    schedule: str = "paper",
    epochs: int | None = None,
    points: str | Sequence[int] | None = None,
    crops: DatasetNames | None = None,
    leave_one_out: bool = False,
    repeats: int = 100,
    device: str | None = None,
    overwrite: bool = False,
) -> Results:
    """Train each model on each dataset, test it on all, and write the tables and figures.

    Finished runs in `out` are reused. No row that a run was trained or validated on is scored.

    Args:
        datasets: The datasets to train and test on, as for `train`, or a dict of them by name.
        out: A directory for the runs, `tables.md`, `tables.tex`, `results.json` and the figures.
        models: As for `train`, or a dict of them by name. By default the paper's three and mirror,
            and resnet18 with `crops`.
        test_only: Further datasets to test on, in the same forms as `datasets`.
        union: Further training sets by name. Each is a list of datasets, or of their names.
        entry: Further rows by name, which are not trained: a run, predictions or a fitted object,
            as for `evaluate`. A list gives several seeds, or the predictions for several datasets.
            A dict assigns them to datasets by name, where the ids do not tell.
        variant: An ablation of the first of `models`: each variant's keyword arguments of `train`,
            by its name. The first is the reference, such as `{"full": {}, "noisy": {"noise": 1}}`.
        filter: As for `evaluate`. It selects the scored rows, and not the training rows.
        split: The split to score in each dataset that is test-only or has no test split. By default
            all rows, or the test split if an entry does not record its training rows.
        frame: As for `evaluate`, for the predictions in `entry`.
        seeds: The number of seeds to train each model with.
        seed: The first seed.
        schedule: As for `train`.
        epochs: As for `train`.
        points: As for `train`.
        crops: The output of `crops` for each dataset, for resnet18.
        leave_one_out: Also run leave-one-subject-out cross-validation on each of `datasets`.
        repeats: The number of permutations of each landmark group, for Figure 6.
        device: As for `train`.
        overwrite: Replace runs that have a different configuration, and tables or figures that
            were edited or that contain results which this call would not generate again.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise LgdataError(t"{Argument('seeds')} must be from 1 to {MAX_SEEDS}, not {seeds}.")
    if repeats < 1:
        raise LgdataError(t"{Argument('repeats')} must be at least 1, not {repeats}.")
    variants = variant or {}
    if models is None or models in ("", [], (), {}):
        if variants:
            raise LgdataError(
                t"{Argument('variant')} needs the model to vary in {Argument('models')}."
            )
        models = [*PAPER_MODELS, "mirror", *(["resnet18"] if crops else [])]
    out = Path(out).expanduser()
    all_datasets = open_experiment_datasets(datasets, test_only, union or {}, crops)
    entries = open_entries(entry or {}, all_datasets.test_sets)
    candidates = list_candidates(entries)
    check_frame(frame, candidates)
    requests = {}
    if all_datasets.training_sets:
        options = {"schedule": schedule, "epochs": epochs, "points": points, "seed": seed}
        model_configs = configure_models(models, variants, options)
        seed_range = range(seed, seed + seeds)
        requests = plan_training(
            all_datasets, model_configs, seed_range, leave_one_out, out / "runs"
        )
    elif variants or not entries:
        raise LgdataError(
            t"There is nothing to train on. Pass {Argument('datasets')}, or only "
            t"{Argument('test_only')} and {Argument('entry')}."
        )
    targets = _create_targets(all_datasets, filter, split, frame)
    for target in targets:
        check_entries(target, entries)
    input_paths = [candidate for candidate in candidates if isinstance(candidate, Path)]
    output_paths = {
        name: resolve_output_path(out / name, inputs=input_paths)
        for name in [*_OUTPUT_FILES, *(_ABLATION_FIGURES if variants else [])]
    }
    in_parallel = seeds > 1 or leave_one_out or get_cpu_count() >= _MIN_PARALLEL_CPUS
    cache_keys = _compute_report_keys(list(requests.values()), entries, targets, filter, repeats)
    with ExitStack() as stack:
        for path in output_paths.values():
            stack.enter_context(lock_output(path))
        stack.enter_context(
            protect_outputs([Output(path, cache_keys, overwrite) for path in output_paths.values()])
        )
        runs = train_all(list(requests.values()), device, overwrite, in_parallel)
        runs_by_id = dict(zip(requests, runs, strict=True))
        results = _score_runs(runs_by_id, entries, targets, all_datasets.full, list(variants))
        # A dataset without held-out subjects has no result, and no rows to permute.
        scored_datasets = {
            result.tested_on: all_datasets.full[result.tested_on] for result in results.within
        }
        importances = _measure_importances(runs_by_id, scored_datasets, repeats, seed)
        results = replace(results, importance=importances, filter=filter)
        _write_report(output_paths, results, all_datasets.test_sets)
    return results


def _create_targets(
    datasets: ExperimentDatasets, filter: str | None, split: str | None, frame: Frame
) -> list[ScoringTarget]:
    """Return a target for each test dataset. Raise if `filter` or `split` does not fit one."""
    targets = []
    for name, dataset in datasets.test_sets.items():
        all_rows = select_rows(dataset, [], "all", filter)
        takes_split = name in datasets.test_only or "test" not in dataset.splits
        own_split = dataset.resolve_split_name(split) if split and takes_split else None
        targets.append(ScoringTarget(name, dataset, datasets.crops, all_rows, own_split, frame))
    if split and not any(target.split for target in targets):
        raise LgdataError(
            t"{Argument('split')} applies only to a dataset that is in {Argument('test_only')} or "
            t"has no test split."
        )
    return targets


def _compute_report_keys(
    requests: list[TrainingRequest],
    entries: list[Entry],
    targets: list[ScoringTarget],
    filter: str | None,
    repeats: int,
) -> list[str] | None:
    """Return a key for each part of the report, so that one with more parts may replace it."""
    keys = [
        compute_report_key([request.model], [], request.config, repeats) for request in requests
    ]
    for target in targets:
        keys.append(compute_report_key([], [target.dataset], filter, target.split))
        keys += [
            compute_report_key([candidate], [target.dataset], target.frame)
            for entry in entries
            for candidate in entry.candidates.get(target.name, [])
        ]
    return [key for key in keys if key] if all(keys) else None


def _score_runs(
    runs: dict[RunId, Run],
    entries: list[Entry],
    targets: list[ScoringTarget],
    pair_datasets: dict[str, LoadedDataset],
    variant_names: list[str],
) -> Results:
    """Score `runs` and `entries` on all `targets`. The paper's tables cover `pair_datasets`."""
    seed_runs: dict[tuple[str, str], list[Run]] = {}
    fold_runs: dict[str, dict[str, list[list[Run]]]] = {}
    for (dataset_name, model_name, seed_offset, fold), run in runs.items():
        if fold is None:
            seed_runs.setdefault((model_name, dataset_name), []).append(run)
            continue
        runs_by_seed = fold_runs.setdefault(dataset_name, {}).setdefault(model_name, [])
        if fold == 0:
            runs_by_seed.append([])
        runs_by_seed[seed_offset].append(run)
    trained_entries = [
        Entry(model_name, dataset_name, {target.name: model_runs for target in targets})
        for (model_name, dataset_name), model_runs in seed_runs.items()
    ]
    overview = []
    pair_results = []
    for target in targets:
        train_datasets = pair_datasets if target.name in pair_datasets else {}
        column, pairs = score_dataset(
            target, trained_entries + entries, train_datasets, variant_names
        )
        overview.append(column)
        pair_results += pairs
    if not pair_results and not fold_runs and not any(column.entries for column in overview):
        raise LgdataError("No model can be scored on any dataset.")
    pair_results.sort(key=lambda result: list(pair_datasets).index(result.trained_on))
    summaries = {
        target.name: summarize_manifest(target.dataset.manifest)
        for target in targets
        if target.dataset.manifest and target.dataset.is_whole_source
    }
    return Results(
        within=[result for result in pair_results if result.trained_on == result.tested_on],
        cross=[result for result in pair_results if result.trained_on != result.tested_on],
        leave_one_out=[
            score_leave_one_out(target, fold_runs[target.name])
            for target in targets
            if target.name in fold_runs
        ],
        retention=[
            RetentionComparison(name, summary.overall, summary.paper)
            for name, summary in summaries.items()
        ],
        importance={},
        overview=overview,
        variants=variant_names,
    )


def _measure_importances(
    runs: dict[RunId, Run], datasets: dict[str, LoadedDataset], repeats: int, seed: int
) -> dict[str, Importance]:
    """Return the permutation importance of one model's first seed on each of `datasets`."""
    importances = {}
    for name, dataset in datasets.items():
        run_ids = [
            run_id
            for run_id, run in runs.items()
            if run_id == RunId(name, run_id.model_name, 0, None) and run.features.groups
        ]
        if run_ids:
            # Figure 6 of the paper is of the siamese model.
            run_id = min(run_ids, key=lambda run_id: runs[run_id].task.model != "siamese")
            with label_warnings(f"The importance of {format_run_label(run_id.model_name, name)}"):
                importances[name] = measure_importance(runs[run_id], dataset, None, repeats, seed)
    return importances


def _write_report(
    output_paths: dict[str, Path], results: Results, datasets: dict[str, LoadedDataset]
) -> None:
    from lgdata.cards.angle_plots import draw_distributions
    from lgdata.cards.angles import get_angle_distributions

    tables = results.build_tables()
    write_text(output_paths["tables.md"], format_markdown_document(tables))
    write_text(output_paths["tables.tex"], format_latex_document(tables))
    write_json(output_paths["results.json"], results)
    figure_names = [*_DISTRIBUTION_FIGURES, *_IMPORTANCE_FIGURES, *_ABLATION_FIGURES]
    directory = output_paths["results.json"].parent
    remove_generated_outputs(directory / name for name in figure_names)
    distributions = {
        name: get_angle_distributions(dataset.table, dataset.load_excluded_samples())
        for name, dataset in datasets.items()
    }
    if any(distributions.values()):
        draw_distributions([output_paths[name] for name in _DISTRIBUTION_FIGURES], distributions)
    if results.variants:
        _draw_ablation_figure([output_paths[name] for name in _ABLATION_FIGURES], results)
    if results.importance:
        figure_paths = [output_paths[name] for name in _IMPORTANCE_FIGURES]
        draw_importance_figure(figure_paths, results.importance)


def _draw_ablation_figure(output_paths: list[Path], results: Results) -> None:
    from lgdata.reporting.plots import draw_intervals

    groups = group_variant_cells(results.overview, results.variants)
    differences = {
        f"{cell.model}: {train_name} to {test_name}": (
            cell.difference.mean,
            cell.difference.interval,
        )
        for (train_name, test_name), cells in groups.items()
        for cell in cells
        if cell.difference
    }
    if differences:
        draw_intervals(
            output_paths, {f"error minus that of {results.variants[0]}, degrees": differences}
        )
