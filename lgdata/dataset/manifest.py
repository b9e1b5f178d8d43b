"""`manifest.json`: a dataset's source, build settings, retention and file checksums.

The field names of these dataclasses are JSON keys, so they must not be renamed.
"""

from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lgdata.dataset.config_names import (
    DEFAULT_CONFIG,
    EXCLUDED_CONFIG,
    format_excluded_config,
    is_valid_config_name,
)
from lgdata.dataset.retention import Retention, TableFile
from lgdata.errors import LgdataError
from lgdata.hub.location import Location
from lgdata.io.files import check_relative_paths, compute_json_digest, read_json
from lgdata.recipes import PAPER, Recipe
from lgdata.source import Option, SourceInfo

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
CARD_FILE = "README.md"
FINGERPRINTS_FILE = "fingerprints.npy"
FURTHER_CONFIGS_DIRECTORY = "configs"
DEFAULT_NAMESPACE = "landmarkgaze"
ORIGIN_BUILT = "built"
ORIGIN_IMPORTED = "imported"


@dataclass(frozen=True)
class PathOption:
    """A loader option whose value is a path. Both fields are None if the path is not a file."""

    file_name: str | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class BuildSettings:
    """The arguments of a build or an import that determine its rows."""

    source: str
    origin: str = ORIGIN_BUILT
    recipe: Recipe = PAPER
    backend: str | None = None  # None for an import, and for a custom detector.
    padding: float | None = None
    mesh: bool = False
    limit: int | None = None
    options: dict[str, Option] = field(default_factory=dict)  # From `Loader.options`.
    #: The loader options that are paths. None if the manifest does not record them.
    path_options: dict[str, PathOption] | None = None
    #: The label columns at the end of both tables: an Arrow type alias, such as "bool", by name.
    kept_columns: dict[str, str] = field(default_factory=dict)
    #: SHA-256 of the landmarks file, or of the custom detector including its code.
    detector_checksum: str | None = None

    def get_schema(self, config: str = DEFAULT_CONFIG) -> pa.Schema:
        """Return the schema of the kept rows, or with `EXCLUDED_CONFIG` of the excluded ones."""
        from lgdata.dataset.schema import build_schema

        return build_schema(
            config,
            include_mesh=self.mesh,
            include_eyes=bool(self.recipe.eyes),
            include_mirror=self.recipe.mirror,
            kept_columns=self.kept_columns,
        )


@dataclass(frozen=True)
class Manifest:
    """The contents of `manifest.json`, and also the record of one config.

    The fields describe the first recipe, except that `files` covers the whole dataset. Every path
    is relative to the dataset directory. In every record, `TableFile.config` is `DEFAULT_CONFIG`
    for kept rows and `EXCLUDED_CONFIG` for excluded samples.
    """

    format_version: int
    source: SourceInfo
    settings: BuildSettings
    normalised_camera: dict[str, float]
    models: dict[str, str]  # SHA-256 by file name.
    libraries: dict[str, str]  # Version by library name.
    samples: int | None  # Kept plus excluded. None for an import.
    partial: list[str]  # Each reason why the dataset does not cover the whole source.
    unreadable: list[str]  # Source files that were skipped entirely.
    warnings: list[str]
    retention: Retention
    digest: str  # SHA-256 over the names and checksums of the Parquet files.
    tables: list[TableFile]
    files: dict[str, str]  # SHA-256 of every file except the manifest.
    #: Digests that distinguish generated card lines from user edits. See `lgdata.cards.card_merge`.
    card_lines: str = ""
    pushed_lines: str = ""
    checked: bool = False  # The dataset had no duplicate id and no split leakage when written.
    #: JSON values that a later build with `append` needs, beyond the rows.
    append_record: dict[str, Any] = field(default_factory=dict)
    #: Starts the path of each of this config's files: "" for the first, else "configs/NAME/".
    path_prefix: str = ""
    further_configs: list[Manifest] = field(default_factory=list)

    @property
    def config_name(self) -> str:
        """The name of this record's config, which is that of its recipe."""
        return self.settings.recipe.name

    @property
    def hub_config_name(self) -> str:
        """The name that `load_dataset` takes for this record's kept rows in every format."""
        return self.config_name if self.path_prefix else DEFAULT_CONFIG

    @property
    def fingerprints_path(self) -> str | None:
        """The relative path of this config's fingerprints, or None if it has none."""
        path = self.path_prefix + FINGERPRINTS_FILE
        return path if path in self.files else None

    def list_configs(self) -> list[Manifest]:
        """Return a record of each recipe, the default first, that lists only its own files."""
        prefixes = tuple(config.path_prefix for config in self.further_configs)
        own_files = {
            name: checksum for name, checksum in self.files.items() if not name.startswith(prefixes)
        }
        return [replace(self, files=own_files, further_configs=[]), *self.further_configs]

    def find_config(self, config_name: str) -> Manifest | None:
        """Return the record for `config_name`, a recipe's name or "default", or None."""
        for config in self.list_configs():
            if config_name in (config.config_name, config.hub_config_name):
                return config
        return None

    def list_hub_configs(self) -> dict[str, list[TableFile]]:
        """Return the files of each name that `load_dataset` takes. An empty config is omitted."""
        configs = self.list_configs()
        named_configs = [(DEFAULT_CONFIG, configs[0])]
        named_configs += [
            (config.config_name, config)
            for config in configs
            if is_valid_config_name(config.config_name)
        ]
        files_by_name: dict[str, list[TableFile]] = {}
        for name, config in named_configs:
            hub_names = {DEFAULT_CONFIG: name, EXCLUDED_CONFIG: format_excluded_config(name)}
            for table_config, hub_name in hub_names.items():
                files_by_name[hub_name] = [
                    table_file for table_file in config.tables if table_file.config == table_config
                ]
        return {name: files for name, files in files_by_name.items() if files}

    def compute_digest(self) -> str:
        """Return the value for `digest`, which does not depend on the order of the configs."""
        return compute_json_digest(
            {
                table_file.path.removeprefix(self.path_prefix): self.files.get(table_file.path)
                for table_file in self.tables
            }
        )

    @property
    def default_repo_id(self) -> str:
        return f"{DEFAULT_NAMESPACE}/{self.source.name}"

    @property
    def is_complete_paper_source(self) -> bool:
        """Whether the dataset covers all of a source for which the paper reports results."""
        return self.source.paper_kept is not None and not self.partial

    @property
    def has_universal_ids(self) -> bool:
        """Whether an id names the same image everywhere, as in a published or synthetic source."""
        return self.source.samples is not None or "seed" in self.settings.options

    @property
    def subject_group_separator(self) -> str:
        """The source's value, or "/" for a Gaze360 manifest that was stored without the field."""
        is_gaze360 = "gaze360" in (self.settings.source, self.source.people_of)
        return self.source.subject_group_separator or ("/" if is_gaze360 else "")


def get_library_versions(settings: BuildSettings) -> dict[str, str]:
    """Return the version of each library that can affect the output bytes under `settings`."""
    import cv2

    from lgdata.detect.model_files import MEDIAPIPE_VERSION

    versions = {name: version(name) for name in ("lgdata", "numpy", "pyarrow")}
    backend = "openvino" if settings.recipe.eyes else settings.backend
    if backend:
        versions[backend] = MEDIAPIPE_VERSION if backend == "mediapipe" else version(backend)
    return versions | {"opencv": cv2.__version__}


def read_manifest(path: Path) -> Manifest:
    """Read the manifest at `path`, and check that it lists no file outside its directory."""
    manifest = read_json(path, Manifest, FORMAT_VERSION)
    for config in (manifest, *manifest.further_configs):
        table_paths = [table_file.path for table_file in config.tables]
        check_relative_paths(path, [*config.files, *table_paths, config.path_prefix])
    return manifest


def read_dataset_manifest(directory: Path) -> Manifest:
    """Read the manifest in `directory`, or raise `LgdataError` if there is none."""
    if not (directory / MANIFEST_FILE).is_file():
        problem = f"has no {MANIFEST_FILE}" if directory.is_dir() else "is not a directory"
        raise LgdataError(
            f"{directory} {problem}. Expected the output of `lgdata build` or `lgdata import`."
        )
    return read_manifest(directory / MANIFEST_FILE)


def find_manifest(location: Location) -> Manifest | None:
    """Return the manifest at `location`, or None for a dataset that lgdata did not write."""
    path = location.fetch_file(MANIFEST_FILE)
    return read_manifest(path) if path else None


def select_config(manifest: Manifest, location: Location) -> Manifest:
    """Return the record in `manifest` of the config that `location` names, or of the default.

    Raises:
        LgdataError: There is no such config.
    """
    config = manifest.find_config(location.config or DEFAULT_CONFIG)
    if config is None:
        names = ", ".join(config.config_name for config in manifest.list_configs())
        raise LgdataError(f"{location.path} has no config {location.config!r}. It has: {names}.")
    return config
