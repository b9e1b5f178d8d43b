"""The rows of the tables of `reproduce`: trained models, frozen runs and predictions files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.experiment_names import check_names, format_run_label
from lgdata.baselines.evaluation.prediction_table import is_prediction_mapping
from lgdata.baselines.evaluation.predictions_csv import read_predictions
from lgdata.baselines.evaluation.scoring import is_predictions, open_candidate
from lgdata.baselines.warning_labels import suppress_warnings
from lgdata.errors import Argument, LgdataError, format_list

MAX_ENTRIES = 100


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    trained_on: str | None  # The name of its training set, if `reproduce` trained it.
    #: By test dataset: one run, predictions file or fitted object for each seed.
    candidates: dict[str, list[Any]]

    @property
    def label(self) -> str:
        return format_run_label(self.name, self.trained_on)


def open_entries(arguments: Mapping[str, Any], datasets: dict[str, LoadedDataset]) -> list[Entry]:
    """Open the `entry` argument of `reproduce`, and assign each file to one of `datasets`."""
    if not isinstance(arguments, Mapping) or len(arguments) > MAX_ENTRIES:
        raise LgdataError(
            t"{Argument('entry')} should map at most {MAX_ENTRIES} names to runs or predictions."
        )
    check_names(list(arguments), "entry")
    entries = []
    for name, argument in arguments.items():
        try:
            entries.append(Entry(name, None, _assign_candidates(name, argument, datasets)))
        except LgdataError as error:
            raise LgdataError(t"The entry {name!r}: {error}") from error
    return entries


def list_candidates(entries: list[Entry]) -> list[Any]:
    """Return the runs, predictions and fitted objects of `entries`."""
    return [
        candidate
        for entry in entries
        for candidates in entry.candidates.values()
        for candidate in candidates
    ]


def _assign_candidates(
    entry_name: str, argument: Any, datasets: dict[str, LoadedDataset]
) -> dict[str, list[Any]]:
    """Open `argument`: a candidate, a dict of them by the name of a dataset, or a list of these."""
    candidates: dict[str, list[Any]] = {}
    for item in _list_items(argument):
        is_by_dataset = isinstance(item, Mapping) and not is_prediction_mapping(item)
        items_by_dataset = item if is_by_dataset else {None: item}
        for dataset_name, items in items_by_dataset.items():
            if dataset_name is not None and dataset_name not in datasets:
                raise LgdataError(
                    f"there is no dataset {dataset_name!r}. Choose from: {', '.join(datasets)}."
                )
            for source in _list_items(items):
                candidate = open_candidate(source, entry_name)
                names = [dataset_name] if dataset_name else _find_datasets(candidate, datasets)
                for name in names:
                    candidates.setdefault(name, []).append(candidate)
    if not candidates:
        raise LgdataError("expected a run or a predictions file, and found nothing.")
    return candidates


def _list_items(argument: Any) -> list[Any]:
    if not isinstance(argument, list | tuple):
        return [argument]
    is_gaze_list = any(isinstance(item, list | tuple) for item in argument)
    return [argument] if is_gaze_list else list(argument)


def _find_datasets(candidate: Any, datasets: dict[str, LoadedDataset]) -> list[str]:
    """Return the names of all `datasets` for a model, or of the one that has a file's ids."""
    if not is_predictions(candidate) or len(datasets) == 1:
        return list(datasets)
    errors = {}
    for name, dataset in datasets.items():
        try:
            with suppress_warnings():  # Scoring reads the file again.
                read_predictions(candidate, dataset)
        except LgdataError as error:
            errors[name] = error
    names = [name for name in datasets if name not in errors]
    if not names:
        causes = dict.fromkeys(
            str(error).partition("\n")[0].rstrip(":") for error in errors.values()
        )
        raise LgdataError(f"its predictions fit no dataset:{format_list(list(causes))}")
    if len(names) > 1:
        raise LgdataError(
            f"its predictions fit the rows of {' and '.join(names)}. Name their dataset: "
            f"NAME@{names[0]}=FILE, or in Python {{NAME: {{{names[0]!r}: FILE}}}}."
        )
    return names
