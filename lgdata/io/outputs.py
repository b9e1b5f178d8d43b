"""The overwrite policy for every file that a user asks lgdata to write.

An output never replaces an input, and is never written inside a dataset. A symlink is followed, so
it stays a symlink. Without `overwrite`, an existing file is replaced only if the running command
can generate it again. This is decided by a hidden record beside each output, which holds the file's
checksum and the cache keys of its inputs. A file with no record is treated as the user's.
"""

import os
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from lgdata.errors import Argument, FileError
from lgdata.io.files import (
    OUTPUT_RECORD_SUFFIX,
    TEMPORARY_PREFIX,
    annotate_write_errors,
    commit_hooks,
    compute_file_checksum,
)
from lgdata.io.locks import hold_lock

GENERATOR_TAG = "Written by lgdata"
"""Embedded in images and videos, so that `predict` skips annotated copies among its inputs."""

_TAG_SEARCH_BYTES = 1 << 16  # At each end of a file.


def resolve_output_path(
    path: Path | str,
    *,
    suffixes: Sequence[str] = (),
    inputs: Iterable[Path] = (),
    allow_stream: bool = False,
) -> Path:
    """Return the real path to write for `path`, or raise if no option would allow writing it.

    Args:
        path: The output path as the user gave it.
        suffixes: The allowed suffixes. By default, any.
        inputs: The command's input files, which are never replaced.
        allow_stream: Accept a pipe or a device, as for a CSV table.
    """
    output_path = Path(path).expanduser()
    if suffixes and output_path.suffix.lower() not in suffixes:
        raise FileError(output_path, f"its name should end in {' or '.join(suffixes)}")
    if is_stream(output_path):
        if allow_stream and not output_path.is_dir():
            return output_path
        raise FileError(output_path, "is not a regular file. Choose another path.")
    check_not_inputs([output_path], inputs)
    if output_path.exists() and not output_path.stat().st_mode & stat.S_IWUSR:
        raise FileError(output_path, "is read-only")
    real_path = Path(os.path.realpath(output_path))
    check_output_directory(real_path.parent, output_path)
    return real_path


def check_not_inputs(output_paths: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise `FileError` if one of `output_paths` is the same file as one of `inputs`."""
    existing_outputs = {_get_file_id(path): path for path in output_paths if path.exists()}
    if not existing_outputs:
        return
    for input_path in filter(Path.exists, inputs):
        output_path = existing_outputs.get(_get_file_id(input_path))
        if output_path:
            raise FileError(output_path, "is an input too. Choose another path.")


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def reserve_outputs(
    paths: Iterable[Path | None], cache_key: str | None, *, overwrite: bool
) -> Iterator[None]:
    """Lock and protect the output files that the block writes through `write_atomically`.

    It raises `FileError` on entry if another process holds one of them, or if one exists and may
    not be replaced.

    Args:
        paths: From `resolve_output_path`. None and streams are skipped.
        cache_key: Of everything that determines the outputs. None if they cannot be regenerated.
        overwrite: Replace existing files whatever they hold.
    """
    cache_keys = None if cache_key is None else [cache_key]
    outputs = [
        Output(path, cache_keys, overwrite)
        for path in dict.fromkeys(paths)
        if path and not is_stream(path)
    ]
    with ExitStack() as stack:
        for output in outputs:
            stack.enter_context(lock_output(output.path))
        stack.enter_context(protect_outputs(outputs))
        yield


@dataclass(frozen=True)
class _OutputRecord:
    sha256: str
    cache_keys: frozenset[str]


@dataclass(frozen=True)
class Output:
    """An output file, and what the running command generates it from.

    Attributes:
        path: Where it is written.
        cache_keys: One for each independent part of the content, so that a table may be replaced
            by one that has more inputs. None if it cannot be regenerated, as in a live session.
        overwrite: Replace an existing file whatever it holds.
    """

    path: Path
    cache_keys: Collection[str] | None
    overwrite: bool

    @property
    def record_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}{OUTPUT_RECORD_SUFFIX}")

    def check_replaceable(self) -> None:
        """Raise `FileError` if replacing the file would lose something."""
        if self.overwrite or not has_content(self.path):
            return
        cause = self.find_conflict()
        if cause:
            raise self.make_conflict_error(cause)

    def is_up_to_date(self) -> bool:
        """Return True if the file exists, unmodified, and the command would generate it again."""
        return has_content(self.path) and self.find_conflict() is None

    def find_conflict(self) -> str | None:
        """Return why the command cannot generate the existing file again, or None if it can."""
        record = self.read_record()
        if record is None:
            return "exists, and this command cannot regenerate it"
        if record.sha256 != compute_file_checksum(self.path):
            return "was modified after lgdata wrote it"
        if self.cache_keys is None or not record.cache_keys.issubset(self.cache_keys):
            return "was generated from other inputs or options"
        return None

    def read_record(self) -> _OutputRecord | None:
        try:
            return msgspec.json.decode(self.record_path.read_bytes(), type=_OutputRecord)
        except FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError:
            return None

    def make_conflict_error(self, cause: str) -> FileError:
        return FileError(
            self.path, t"{cause}. Choose another path, or pass {Argument('overwrite', True)}."
        )

    def commit_file(self, temporary_path: Path) -> None:
        """Rename `temporary_path` to `path`, unless the file there is no longer replaceable."""
        self.check_replaceable()
        self.write_record(temporary_path)
        temporary_path.replace(self.path)

    def write_record(self, content_path: Path) -> None:
        """Record that the command generated the content of `content_path`."""
        # A missing or truncated record only causes a refusal, so it needs no atomic write.
        self.record_path.unlink(missing_ok=True)
        if self.cache_keys is not None:
            record = _OutputRecord(compute_file_checksum(content_path), frozenset(self.cache_keys))
            with annotate_write_errors(self.path), self.record_path.open("xb") as file:
                file.write(msgspec.json.encode(record, order="deterministic"))


@contextmanager
def protect_outputs(outputs: Iterable[Output]) -> Iterator[None]:
    """Check `outputs` on entry, and again whenever `write_atomically` replaces one in the block.

    Unlike `reserve_outputs`, it holds no file descriptors, so it suits any number of files.
    """
    hooks = {}
    for output in outputs:
        output.check_replaceable()
        hooks[Path(os.path.realpath(output.path))] = output.commit_file
    commit_hooks.update(hooks)
    try:
        yield
    finally:
        for path, hook in hooks.items():
            if commit_hooks.get(path) is hook:
                del commit_hooks[path]


def remove_generated_outputs(paths: Iterable[Path]) -> None:
    """Delete each of `paths` that lgdata wrote and that is unmodified, and keep any other file.

    A report calls this for its optional figures, so that none outlasts the tables that it showed.
    """
    for path in filter(has_content, paths):
        output = Output(path, None, overwrite=False)
        record = output.read_record()
        if record and record.sha256 == compute_file_checksum(path):
            path.unlink()
            output.record_path.unlink()


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`, or raise `FileError` if another command holds it."""

    def refuse_output() -> None:
        raise FileError(
            path, "is being written by another process. Wait for it, or choose another path."
        )

    new_directories = [parent for parent in path.parents if not parent.exists()]
    try:
        with hold_lock(path.with_name(f"{TEMPORARY_PREFIX}{path.name}.lock"), refuse_output):
            yield
    finally:
        with suppress(OSError):  # Only a command that wrote nothing leaves them empty.
            for directory in new_directories:
                directory.rmdir()


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def is_stream(path: Path) -> bool:
    """Return True if `path` is a pipe or a device, which is written in place."""
    return path.exists() and not path.is_file()


def has_generator_tag(path: Path) -> bool:
    """Return True if the image or video at `path` is empty or contains `GENERATOR_TAG`."""
    with path.open("rb") as file:
        data = file.read(_TAG_SEARCH_BYTES)
        file.seek(max(path.stat().st_size - _TAG_SEARCH_BYTES, 0))
        data += file.read()
    return not data or GENERATOR_TAG.encode() in data


def check_output_directory(directory: Path, output_path: Path) -> None:
    """Raise `FileError` for `output_path` if `directory` is in a dataset or is not writable.

    If `directory` does not exist yet, its nearest existing ancestor must be writable.
    """
    ancestors = [path for path in (directory, *directory.parents) if path.exists()]
    for ancestor in ancestors:
        if (ancestor / "manifest.json").is_file() and (ancestor / "figures").is_dir():
            raise FileError(output_path, f"must stay out of the dataset {ancestor}")
    try:
        tempfile.TemporaryFile(dir=ancestors[0], prefix=TEMPORARY_PREFIX).close()
    except OSError as error:
        cause = f"cannot be written in {ancestors[0]} ({error.strerror})"
        raise FileError(output_path, cause) from error
