"""The cache key of a report, by which a repeated command may replace its own output files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.prediction_table import PredictionTable
from lgdata.baselines.runs import Run
from lgdata.identity import UnidentifiableError, compute_cache_key
from lgdata.io.files import compute_file_checksum


def compute_report_key(
    candidates: Sequence[object], datasets: Sequence[LoadedDataset], *options: object
) -> str | None:
    """Return the key of a report on `candidates` and `datasets`, or None if one has no identity."""
    try:
        return compute_cache_key(
            [_get_candidate_identity(candidate) for candidate in candidates],
            [(dataset.provenance, dataset.crop_size) for dataset in datasets],
            options,
        )
    except UnidentifiableError:
        return None


def _get_candidate_identity(candidate: object) -> object:
    if isinstance(candidate, Run):
        # The record has the checksum of each file, so the run's directory is irrelevant.
        return replace(candidate, folder=Path())
    if isinstance(candidate, Path):
        return candidate.name, compute_file_checksum(candidate)
    if isinstance(candidate, PredictionTable):
        batches = candidate.table.combine_chunks().to_batches()
        return candidate.name, candidate.columns, [bytes(batch.serialize()) for batch in batches]
    return candidate
