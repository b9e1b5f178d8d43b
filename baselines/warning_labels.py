"""Naming the model and the dataset in the warnings of a command that has many of each."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def label_warnings(label: str) -> Iterator[None]:
    """Prefix each warning that lgdata logs in the block with `label`."""
    create_record = logging.getLogRecordFactory()

    def create_labeled_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = create_record(*args, **kwargs)
        if record.levelno >= logging.WARNING and record.name.startswith("lgdata."):
            # A message is a format string only if it has arguments.
            prefix = label.replace("%", "%%") if record.args else label
            record.msg = f"{prefix}: {record.msg}"
        return record

    # A logger's filter does not see the records of its child loggers.
    logging.setLogRecordFactory(create_labeled_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(create_record)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Drop the warnings that lgdata logs in the block, which repeats work that has logged them."""
    logger = logging.getLogger("lgdata")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
