"""Committing a dataset to its output directory, unless that would lose an existing dataset."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import BaseFileLock, FileLock

from lgdata.building.assemble import DatasetContents, assemble_dataset
from lgdata.cards.card import merge_user_edits
from lgdata.dataset.manifest import (
    CARD_FILE,
    DEFAULT_NAMESPACE,
    MANIFEST_FILE,
    BuildSettings,
    Manifest,
    read_manifest,
)
from lgdata.dataset.overwrite_checks import (
    find_config_conflict,
    find_row_conflict,
    find_settings_conflict,
)
from lgdata.dataset.retention import TableFile
from lgdata.dataset.stored_config import StoredConfig
from lgdata.errors import Argument, LgdataError, Message, format_list
from lgdata.io.files import compute_file_checksum, write_text
from lgdata.io.output_directory import OutputDirectory

log = logging.getLogger(__name__)

_APPEND_LOCK_NAME = "append.lock"

type Config = DatasetContents | StoredConfig


@dataclass(frozen=True)
class OutputDataset:
    """The output of a build or an import. `overwrite` allows it to replace any dataset."""

    directory: OutputDirectory
    overwrite: bool

    @classmethod
    def from_arguments(cls, out: Path | str | None, name: str, overwrite: bool) -> OutputDataset:
        """Use the directory `out` or, if that is None, the default for a dataset called `name`."""
        return cls(OutputDirectory.from_path(out or Path(DEFAULT_NAMESPACE, name)), overwrite)

    @property
    def path(self) -> Path:
        return self.directory.path

    def read_manifest(self) -> Manifest | None:
        """Return the existing dataset's manifest, or None. Fail if `path` cannot be replaced."""
        with self.directory.hold_lock():
            return self.directory.read_existing_record(MANIFEST_FILE, read_manifest)

    def hold_append_lock(self) -> BaseFileLock:
        """Return the lock that a build with `append` holds from its extraction to its end."""
        return FileLock(self.directory.work_directory / _APPEND_LOCK_NAME)

    def check_replaceable(self, settings: BuildSettings, sample_count: int | None) -> None:
        """Fail before any work if `settings` or `sample_count` conflict with the output."""
        old = self.read_manifest()
        if old and not self.overwrite:
            self.raise_on_conflict(find_settings_conflict(old, settings, sample_count))

    def write_contents(self, contents: DatasetContents, trust_labels: bool) -> None:
        """Replace the dataset with one whose only config is `contents`."""
        self.write_configs(lambda _old: [contents], trust_labels)

    def write_configs(
        self,
        create_configs: Callable[[Manifest | None], Sequence[Config]],
        trust_labels: bool,
        check_rows: bool = True,
    ) -> Manifest:
        """Assemble a dataset in a staging directory, validate it, and rename it to `path`.

        Args:
            create_configs: Returns the configs, the default first, given the existing dataset's
                manifest. No other process can replace that dataset until this call returns.
            trust_labels: A failed label check is a warning instead of an error.
            check_rows: Unless `overwrite` is set, refuse to lose rows of the existing dataset.
        """
        with self.directory.stage_replacement() as staging_directory:
            old = self.directory.read_existing_record(MANIFEST_FILE, read_manifest)
            configs = create_configs(old)
            old_records = old.list_configs() if old else []
            new = assemble_dataset(
                staging_directory,
                *configs,
                existing_configs=[StoredConfig(self.path, record) for record in old_records],
            )
            written_records = [
                record
                for record, config in zip(new.list_configs(), configs, strict=True)
                if isinstance(config, DatasetContents)
            ]
            warnings = list(
                dict.fromkeys(message for record in written_records for message in record.warnings)
            )
            if warnings and not trust_labels:
                raise LgdataError(
                    t"The labels contradict the faces:{format_list(warnings)}\n"
                    t"Fix them or, if they are correct, run again with "
                    t"{Argument('trust_labels', True)}. Completed chunks are kept."
                )
            # The user may have added files to the directory meanwhile.
            old = self.directory.read_existing_record(MANIFEST_FILE, read_manifest)
            if old:
                if check_rows and not self.overwrite:
                    for record in written_records:
                        self._check_data_loss(old, record, staging_directory)
                    names = [record.config_name for record in new.list_configs()]
                    self.raise_on_conflict(find_config_conflict(old, names))
                self._preserve_card_edits(old, staging_directory)
        for warning in warnings:
            log.warning("%s", warning)
        return new

    def _check_data_loss(self, dataset: Manifest, new: Manifest, staging_directory: Path) -> None:
        """Raise `LgdataError` if the config `new` lacks data of its predecessor in `dataset`."""
        old = dataset.find_config(new.config_name)
        if old is None:
            return
        sample_count = new.retention.overall.sample_count
        self.raise_on_conflict(find_settings_conflict(old, new.settings, sample_count))
        # Corrupt tables may be replaced, but the valid ones must still match the new dataset.
        valid_tables = [file for file in old.tables if self._has_valid_checksum(old, file)]
        self.raise_on_conflict(
            find_row_conflict(replace(old, tables=valid_tables), self.path, new, staging_directory)
        )

    def _preserve_card_edits(self, old: Manifest, staging_directory: Path) -> None:
        """Merge user edits from the card of `old` into the card in `staging_directory`."""
        old_card_path = self.path / CARD_FILE
        new_card_path = staging_directory / CARD_FILE
        if old_card_path.is_file():
            write_text(new_card_path, merge_user_edits(old_card_path, old, new_card_path))

    def _has_valid_checksum(self, old: Manifest, table_file: TableFile) -> bool:
        path = self.path / table_file.path
        return path.is_file() and compute_file_checksum(path) == old.files.get(table_file.path)

    def raise_on_conflict(self, conflict: Message | None) -> None:
        """Raise `LgdataError` unless `conflict`, a phrase that follows "a dataset", is None."""
        if conflict is not None:
            raise LgdataError(
                t"{self.path} already contains a dataset {conflict}. Pass a different "
                t"{Argument('out')}, or {Argument('overwrite', True)} to replace it."
            )
