"""The location of a dataset or a run: a local directory, or a repository on the Hub."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lgdata.errors import LgdataError

_CONFIG_PATTERN = r"[\w.-]+"
_HUB_ID_PATTERN = re.compile(
    rf"(?P<repo>\w[\w.-]*/[\w.-]+)(?::(?P<config>{_CONFIG_PATTERN}))?(?:@(?P<revision>[^:]+))?"
)


def split_config(name: Path | str) -> tuple[Path, str | None]:
    """Return the path and the config of DIRECTORY[:CONFIG].

    The colon is part of the path if `name` itself exists, or if it ends a Windows drive letter.
    """
    if not isinstance(name, str | os.PathLike):
        raise LgdataError(
            f"Expected a directory or a Hub id, found a {type(name).__name__}. This function "
            "reads stored files, which an in-memory object does not have."
        )
    path = Path(name).expanduser()
    drive, remainder = os.path.splitdrive(name)
    match = re.fullmatch(rf"(.+):({_CONFIG_PATTERN})", remainder)
    if match is None or path.exists():
        return path, None
    return Path(drive + match[1]).expanduser(), match[2]


@dataclass(frozen=True)
class Location:
    path: str  # A directory, or a Hub id.
    revision: str | None = None
    repo_type: str = "dataset"  # Or "model", which is the Hub's type for a run.
    is_local: bool = False
    config: str | None = None  # The config of a dataset, if the name has one.

    @classmethod
    def from_name(cls, name: Path | str, repo_type: str = "dataset") -> Location:
        """Resolve `name` to a directory if one exists, as `load_dataset` does, or else to a Hub id.

        A Hub id is a `str` of the form OWNER/NAME[@REVISION]. A dataset may also be
        DIRECTORY:CONFIG or OWNER/NAME:CONFIG[@REVISION].
        """
        is_dataset = repo_type == "dataset"
        directory, config = split_config(name)
        if directory.is_dir() and (is_dataset or config is None):
            return cls(str(directory), None, repo_type, is_local=True, config=config)
        hub_id = _HUB_ID_PATTERN.fullmatch(str(name))
        # A request for a mistyped directory would disclose its name to the Hub.
        is_path = isinstance(name, Path) or directory.exists()
        if is_path or not hub_id or (hub_id["config"] and not is_dataset):
            expected = "dataset" if is_dataset else "finished run"
            hint = " A config goes before the tag: OWNER/NAME:CONFIG@TAG."
            raise LgdataError(
                f"{name} is not a {expected}: it is neither a directory nor a Hub id (OWNER/NAME)."
                + (hint if is_dataset and ":" in str(name).partition("@")[2] else "")
            )
        return cls(hub_id["repo"], hub_id["revision"], repo_type, config=hub_id["config"])

    def fetch_file(self, filename: str) -> Path | None:
        """Return a local path of `filename`, downloaded if necessary, or None if it is absent."""
        if self.is_local:
            path = Path(self.path, filename)
            return path if path.is_file() else None
        from lgdata.hub.client import download_file

        return download_file(self.path, self.repo_type, filename, self.revision)

    def fetch_directory(self, record_path: Path, filenames: Iterable[str]) -> Path:
        """Return a local directory with `filenames`, from the same commit as `record_path`.

        `record_path` is a result of `fetch_file`. In the Hub's cache, its parent is named after
        the commit.
        """
        if not self.is_local:
            pinned_location = Location(self.path, record_path.parent.name, self.repo_type)
            for filename in filenames:
                pinned_location.fetch_file(filename)
        return record_path.parent
