"""The names that a user gives to the datasets, models and entries of `reproduce`."""

import hashlib
import re
from collections.abc import Sequence

from lgdata.errors import LgdataError
from lgdata.io.text import sanitize_text

MAX_NAME_CHARACTERS = 100
_MAX_DIRECTORY_NAME_BYTES = 100
_SLUG_CHARACTERS = 40
_HASH_CHARACTERS = 8
_PORTABLE_NAME_PATTERN = re.compile(r"\w([\w.-]*[\w-])?")
_WINDOWS_DEVICE_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def check_names(names: Sequence[object], noun: str) -> None:
    """Raise unless `names`, each of a `noun`, are text and stay distinct in a table."""
    displayed_names = set()
    for name in names:
        displayed_name = sanitize_text(name)
        if not isinstance(name, str) or not displayed_name or len(name) > MAX_NAME_CHARACTERS:
            raise LgdataError(
                f"The name of a {noun} should be text of 1 to {MAX_NAME_CHARACTERS} characters, "
                f"not {name!r:.{MAX_NAME_CHARACTERS}}."
            )
        if displayed_name in displayed_names:
            raise LgdataError(f"More than one {noun} has the name {name!r}.")
        displayed_names.add(displayed_name)


def format_directory_name(name: str) -> str:
    """Return `name` if every file system takes it, and else a slug with a hash of `name`."""
    encoded_name = name.encode(errors="backslashreplace")
    if (
        _PORTABLE_NAME_PATTERN.fullmatch(name)
        and not _WINDOWS_DEVICE_PATTERN.fullmatch(name)
        and len(encoded_name) <= _MAX_DIRECTORY_NAME_BYTES
    ):
        return name
    slug = "_".join(re.findall(r"\w+", name))[:_SLUG_CHARACTERS]
    return f"{slug or '_'}-{hashlib.sha256(encoded_name).hexdigest()[:_HASH_CHARACTERS]}"


def format_run_label(model_name: str, dataset_name: str | None, seed: int | None = None) -> str:
    """Return the phrase by which a warning or a note names a model, or one `seed` of it."""
    label = model_name if seed is None else f"{model_name} (seed {seed})"
    return f"{label} trained on {dataset_name}" if dataset_name else label
