"""Evaluating the runs that `push` reports in a dataset's card."""

from collections.abc import Sequence
from pathlib import Path

from lgdata.baselines.data import open_dataset
from lgdata.baselines.evaluation.evaluate import Evaluation, evaluate
from lgdata.baselines.evaluation.intervals import format_interval
from lgdata.baselines.leakage import TRAINING_HASHES_FILE, find_overlap
from lgdata.baselines.runs import Run, load_run
from lgdata.cards.templating import TEMPLATES
from lgdata.dataset.manifest import Manifest
from lgdata.errors import Argument, LgdataError


def render_result_sections(
    run_names: Sequence[Path | str], dataset_directory: Path, manifest: Manifest
) -> dict[str, str]:
    """Evaluate `run_names`, and return a card section for each scored config, by its digest."""
    runs = [load_run(name) for name in run_names]
    evaluations = [
        _evaluate_baseline(run, name, dataset_directory)
        for run, name in zip(runs, run_names, strict=True)
    ]
    sections = {}
    for config in manifest.list_configs():
        results = [
            (run, evaluation, format_interval(evaluation.interval))
            for run, evaluation in zip(runs, evaluations, strict=True)
            if (evaluation.config or manifest.config_name) == config.config_name
        ]
        if results:
            template = TEMPLATES.get_template("results.md")
            sections[config.digest] = template.render(config=config, results=results)
    return sections


def _evaluate_baseline(run: Run, run_name: Path | str, dataset_directory: Path) -> Evaluation:
    """Score `run` on rows that it was not trained on: the test split, if there is one."""
    if TRAINING_HASHES_FILE not in run.files:
        raise LgdataError(
            t"{run_name} cannot be a {Argument('baseline')}: a run of format 1 does not record "
            t"its training rows, so they could be scored. Train it again."
        )
    if run.task.has_unknown_data:
        raise LgdataError(
            t"{run_name} cannot be a {Argument('baseline')}: its weights were imported without "
            t"their dataset, so its training rows could be scored. Import them again with "
            t"`lgdata import-run --trained-on DATASET`."
        )
    if run.features.is_image_input:
        raise LgdataError(
            t"{run_name} cannot be a {Argument('baseline')}: it takes images, and a published "
            t"dataset has none."
        )
    dataset = open_dataset(dataset_directory, run.task.recipe)
    overlap = find_overlap([run], dataset)
    has_test_split = "test" in dataset.splits
    has_unseen_test_rows = has_test_split and not overlap.is_seen_row[dataset.splits["test"]].all()
    if overlap.is_seen_subject.all() and not has_unseen_test_rows:
        raise LgdataError(
            t"{run_name} cannot be a {Argument('baseline')}: it was trained on every subject of "
            t"{dataset_directory}, and no test row is left to score."
        )
    # By default a run of another dataset is scored on all splits, which would not be comparable
    # with the test errors in the same table.
    is_unseen = not overlap.is_seen_subject.any()
    return evaluate(run, dataset_directory, "test" if has_test_split and is_unseen else None)
