"""`lgdata stats`: report a dataset's retention by split, subject and exclusion reason."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from lgdata.dataset.manifest import MANIFEST_FILE, Manifest, find_manifest, select_config
from lgdata.dataset.retention import RetentionCounts
from lgdata.errors import LgdataError
from lgdata.hub.location import Location
from lgdata.identity import compute_cache_key
from lgdata.io.files import write_atomically
from lgdata.io.outputs import reserve_outputs, resolve_output_path
from lgdata.reporting.tables import ResultTable, format_html_document

_MAX_LISTED_SUBJECT_COUNT = 20


@dataclass(frozen=True)
class RetentionSummary:
    """Retention of a group of samples. `samples` and `retention` are None for imported data."""

    samples: int | None
    kept: int
    retention: float | None  # `kept` / `samples`.
    reasons: dict[str, int]  # The number of excluded samples, by reason.

    @classmethod
    def from_counts(cls, counts: RetentionCounts, is_known: bool) -> RetentionSummary:
        """Summarize `counts`. `is_known` is False if they omit samples, as for an import."""
        return cls(
            counts.sample_count if is_known else None,
            counts.kept,
            counts.retention_rate if is_known else None,
            counts.excluded,
        )


@dataclass(frozen=True, repr=False)
class Stats:
    """The result of `stats` for one config. Field names are the keys of its JSON output."""

    source: str
    origin: str
    recipe: str
    partial: list[str]  # Empty if the source is complete.
    warnings: list[str]
    overall: RetentionSummary
    paper: RetentionSummary | None  # The paper's Table II, if the source is complete.
    splits: dict[str, RetentionSummary]
    subjects: dict[str, RetentionSummary]
    config: str
    #: The dataset's other configs, unless the caller named a config.
    further_configs: list[Stats] = field(default_factory=list)

    def __repr__(self) -> str:
        return self.format_report()

    def _repr_html_(self) -> str:
        return format_html_document(*self._list_sections(include_subjects=True))

    def format_report(self, include_subjects: bool = True) -> str:
        """Return the report as text. `include_subjects` adds the subject table and warnings."""
        return "\n\n".join(
            section if isinstance(section, str) else section.format_text()
            for section in self._list_sections(include_subjects)
        )

    def _list_sections(self, include_subjects: bool) -> list[ResultTable | str]:
        if not self.further_configs:
            return self._list_config_sections("", include_subjects)
        sections = []
        for config in (self, *self.further_configs):
            prefix = f"Config {config.config}{' (default)' if config is self else ''}: "
            sections += config._list_config_sections(prefix, include_subjects)
        return sections

    def _list_config_sections(self, prefix: str, include_subjects: bool) -> list[ResultTable | str]:
        state = f"partial: {'; '.join(self.partial)}" if self.partial else "complete"
        paper_row = {"paper, Table II": self.paper} if self.paper else {}
        sections: list[ResultTable | str] = [
            f"{prefix}{self.source} ({self.origin}, {self.recipe} recipe) is {state}",
            self._build_table("split", {**self.splits, "all": self.overall, **paper_row}),
        ]
        if self.overall.retention is None:
            sections.append(
                "Retention is unknown: the imported files contain only the rows that their authors "
                "kept."
            )
        if include_subjects:
            subjects = sorted(self.subjects.items(), key=lambda item: item[1].retention or 0)
            sections.append(
                self._build_table("subject", dict(subjects[:_MAX_LISTED_SUBJECT_COUNT]))
            )
            if len(subjects) > _MAX_LISTED_SUBJECT_COUNT:
                sections.append(
                    f"These are the {_MAX_LISTED_SUBJECT_COUNT} of {len(subjects):,} subjects with "
                    "the lowest retention. The JSON output lists all."
                )
            sections += [f"Warning: {warning}" for warning in self.warnings]
        return sections

    def _build_table(self, heading: str, summaries: dict[str, RetentionSummary]) -> ResultTable:
        """Return a table with one row for each of `summaries`, named in the column `heading`."""
        reasons = list(self.overall.reasons)
        rows = [
            [
                name,
                summary.samples,
                summary.kept,
                None if summary.retention is None else f"{summary.retention:.2%}",
                *(
                    None if summary is self.paper else summary.reasons.get(reason, 0)
                    for reason in reasons
                ),
            ]
            for name, summary in summaries.items()
        ]
        return ResultTable("", [heading, "samples", "kept", "retention", *reasons], rows)


def stats(
    dataset: Path | str, figures: Path | str | None = None, *, overwrite: bool = False
) -> Stats:
    """Count a dataset's kept and excluded samples, by split, subject and reason.

    Args:
        dataset: A dataset directory or a Hub id. Without `:CONFIG`, every config is counted.
        figures: A directory into which to copy the dataset's figures. Those of a config other
            than the default get its name as a prefix.
        overwrite: Replace other files of the same names in `figures`.
    """
    location = Location.from_name(dataset)
    manifest = find_manifest(location)
    if manifest is None:
        raise LgdataError(f"{dataset} has no {MANIFEST_FILE}, so lgdata did not write it.")
    if location.config:
        manifest = select_config(manifest, location)
    if figures:
        _copy_figures(location, manifest, Path(figures).expanduser(), overwrite)
    further_configs = [summarize_manifest(config) for config in manifest.further_configs]
    return replace(summarize_manifest(manifest), further_configs=further_configs)


def summarize_manifest(manifest: Manifest) -> Stats:
    """Compute the statistics of the first config in `manifest`, without reading a table."""
    source = manifest.source
    retention = manifest.retention
    paper_summary = None
    if manifest.is_complete_paper_source and source.samples and source.paper_kept:
        paper_summary = RetentionSummary(
            source.samples, source.paper_kept, source.paper_kept / source.samples, {}
        )

    def summarize_counts(counts: RetentionCounts) -> RetentionSummary:
        return RetentionSummary.from_counts(counts, retention.known)

    return Stats(
        source=source.name,
        origin=manifest.settings.origin,
        recipe=str(manifest.settings.recipe),
        partial=manifest.partial,
        warnings=manifest.warnings,
        overall=summarize_counts(retention.overall),
        paper=paper_summary,
        splits={name: summarize_counts(counts) for name, counts in retention.splits.items()},
        subjects={name: summarize_counts(counts) for name, counts in retention.subjects.items()},
        config=manifest.config_name,
    )


def _list_figures(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield the relative path of each figure in `manifest`, and a unique file name for its copy."""
    for config in manifest.list_configs():
        prefix = f"{Path(config.path_prefix).name}-" if config.path_prefix else ""
        for name in config.files:
            if name.startswith(f"{config.path_prefix}figures/"):
                yield name, prefix + Path(name).name


def _copy_figures(
    location: Location, manifest: Manifest, output_directory: Path, overwrite: bool
) -> None:
    """Copy the figures at `location` to `output_directory`, skipping identical files."""
    data_by_path = {}
    for name, output_name in _list_figures(manifest):
        figure_path = location.fetch_file(name)
        if figure_path:
            output_path = output_directory / output_name
            data = figure_path.read_bytes()
            if not (output_path.is_file() and output_path.read_bytes() == data):
                data_by_path[resolve_output_path(output_path)] = data
    with reserve_outputs(data_by_path, compute_cache_key(manifest), overwrite=overwrite):
        for output_path, data in data_by_path.items():
            with write_atomically(output_path) as temporary_path:
                temporary_path.write_bytes(data)
