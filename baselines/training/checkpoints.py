"""The checkpoint format of networks, trees and the eye network, and the lock that guards it."""

import hashlib
import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from lgdata.baselines.records import EpochMetrics
from lgdata.io.files import write_atomically
from lgdata.io.locks import hold_lock

log = logging.getLogger(__name__)

_SUFFIX = ".checkpoint"
_FILE_NAME_KEY_LENGTH = 16
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class TrainingState:
    """The state from which a training resumes."""

    step_count: int  # Completed epochs, boosting rounds or optimizer steps.
    blobs: dict[str, bytes]  # Each in its library's own format: safetensors or UBJSON.
    history: list[EpochMetrics] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    """A file in `directory`: a SHA-256 of `cache_key` and the payload, then the payload."""

    directory: Path
    cache_key: str

    @property
    def path(self) -> Path:
        return self.directory / f"{self.cache_key[:_FILE_NAME_KEY_LENGTH]}{_SUFFIX}"

    def save_state(self, state: TrainingState) -> None:
        payload = msgspec.msgpack.encode(state)
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(self._compute_checksum(payload) + payload)

    def load_state(self) -> TrainingState | None:
        """Return the saved state, or None if the file is absent or fails its checksum."""
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            if any(self.directory.glob(f"*{_SUFFIX}")):
                log.warning(
                    "An interrupted training had other data, hyperparameters, code or initial "
                    "weights. Training starts from scratch."
                )
            return None
        payload = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != self._compute_checksum(payload):
            log.warning("The checkpoint %s is corrupt. Training starts from scratch.", self.path)
            return None
        log.info("Resuming from the last checkpoint.")
        return msgspec.msgpack.decode(payload, type=TrainingState)

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.cache_key.encode() + payload).digest()


def remove_checkpoints(directory: Path) -> None:
    """Delete the checkpoints of every cache key in `directory`."""
    for path in directory.glob(f"*{_SUFFIX}"):
        path.unlink()


def lock_training_directory(directory: Path) -> AbstractContextManager[None]:
    """Wait until no other process trains into `directory`, and exclude others meanwhile."""
    # Beside the directory, because a finished run replaces the directory itself.
    return hold_lock(
        directory.with_name(f".{directory.name}.lock"),
        lambda: log.warning("Waiting for another process that is training into %s.", directory),
    )
