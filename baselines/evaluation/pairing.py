"""Pairing the entries of a comparison row by row, within one config or across several builds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pyarrow.compute as pc

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.query_table import QueryTable
from lgdata.baselines.evaluation.scoring import ScoredPredictions
from lgdata.baselines.evaluation.selection import RowSelection, compute_retention, select_rows
from lgdata.errors import LgdataError

# Two detectors place a face differently, and so its ray, by a degree or two.
_MAX_LABEL_DIFFERENCE_DEG = 5.0


@dataclass(frozen=True)
class ConfigRows:
    """The selected rows of one config, and the samples that its rows stand for."""

    dataset: LoadedDataset
    selection: RowSelection
    #: (n,) for each row: the index of the row with its id in the first config, or -1.
    sample_indices: np.ndarray

    @cached_property
    def retention(self) -> float | None:
        return compute_retention(self.dataset, self.selection)


@dataclass(frozen=True)
class PairedEntry:
    """One entry's predictions for the samples that all entries have."""

    config_rows: ConfigRows
    scored: ScoredPredictions
    own_row_count: int  # The entry's scored rows before pairing.

    def compute_errors(self) -> np.ndarray:
        """Return (n, 3) angular, pitch and yaw errors in degrees, in the first config's order."""
        return self.scored.stack_errors()[np.argsort(self.get_sample_indices())]

    def get_sample_indices(self) -> np.ndarray:
        """Return the (n,) index in the first config of each row of `scored`."""
        return _get_sample_indices(self.config_rows, self.scored)

    def list_training_samples(self) -> np.ndarray:
        """Return the sample indices of the paired rows that a run was trained or validated on."""
        overlap = self.config_rows.selection.overlap
        if overlap is None:
            return np.empty(0, int)
        is_seen = overlap.is_seen_row[self.scored.rows.row_indices]
        return self.get_sample_indices()[is_seen]


def select_config_rows(
    datasets: Sequence[LoadedDataset],
    candidates: Sequence[object],
    split: str | None,
    filter: str | None = None,
) -> list[ConfigRows]:
    """Select rows for all `candidates` in each of `datasets`, which are builds of one source."""
    rows_by_dataset: dict[int, ConfigRows] = {}
    for dataset in datasets:
        if id(dataset) in rows_by_dataset:
            continue
        if rows_by_dataset:
            sample_indices = _match_samples(dataset, datasets[0])
        else:  # A dataset that lgdata did not write may repeat an id.
            sample_indices = np.arange(len(dataset.table))
        selection = select_rows(dataset, candidates, split, filter)
        rows_by_dataset[id(dataset)] = ConfigRows(dataset, selection, sample_indices)
    return [rows_by_dataset[id(dataset)] for dataset in datasets]


def _match_samples(dataset: LoadedDataset, reference: LoadedDataset) -> np.ndarray:
    """Return the (n,) index in `reference` of each id of `dataset`, or -1."""
    for build in (reference, dataset):
        if not build.has_column("id") or pc.count_distinct(build.ids).as_py() < len(build.table):
            raise LgdataError(f"Pairing two datasets needs unique ids, which {build.label} lacks.")
    indices = pc.index_in(dataset.ids, reference.ids).fill_null(-1).to_numpy()
    is_shared = indices >= 0
    if not is_shared.any():
        raise LgdataError(
            f"{reference.label} and {dataset.label} share no id. Their ids are like "
            f"{reference.ids[0]} and {dataset.ids[0]}."
        )
    # The builds may differ in each row's roll, which leaves the angle from the camera unchanged.
    angles_deg, reference_angles_deg = map(_get_gaze_angles, (dataset, reference))
    difference_deg = np.nanmedian(
        np.abs(angles_deg[is_shared] - reference_angles_deg[indices[is_shared]])
    )
    if difference_deg > _MAX_LABEL_DIFFERENCE_DEG:
        raise LgdataError(
            f"{reference.label} and {dataset.label} share ids, but their labels differ by "
            f"{difference_deg:.1f} degrees in the median. Expected two builds of the same samples."
        )
    return indices


def _get_gaze_angles(dataset: LoadedDataset) -> np.ndarray:
    return QueryTable.from_dataset(dataset).get_column("gaze_angle_deg").to_numpy()


def pair_entries(
    config_rows: Sequence[ConfigRows], unpaired: Sequence[ScoredPredictions]
) -> list[PairedEntry]:
    """Reduce each of `unpaired`, which is scored on its `config_rows`, to the common samples."""
    sample_indices = list(map(_get_sample_indices, config_rows, unpaired, strict=True))
    common_indices = reduce(np.intersect1d, sample_indices)
    if not len(common_indices):
        raise LgdataError("The entries have no row in common.")
    return [
        PairedEntry(rows, scored.filter_rows(np.isin(indices, common_indices)), len(indices))
        for rows, scored, indices in zip(config_rows, unpaired, sample_indices, strict=True)
    ]


def _get_sample_indices(config_rows: ConfigRows, scored: ScoredPredictions) -> np.ndarray:
    return config_rows.sample_indices[scored.rows.row_indices]
