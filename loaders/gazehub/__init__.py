"""GazeHub's layout, in which several datasets are distributed as preprocessed face images."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lgdata.errors import FileError, LgdataError, MissingImageError
from lgdata.geometry.camera import CameraIntrinsics
from lgdata.io.files import is_ignored_file
from lgdata.io.images import DecodedImage
from lgdata.loaders import eth_xgaze, gaze360, mpiifacegaze
from lgdata.loaders.gazehub import labels
from lgdata.source import SPLITS, FaceHint, Licence, Loader, Sample, Shard, SourceInfo
from lgdata.splits import SPLIT_ALIASES, assign_splits

_EYEDIAP_BIBTEX = """@inproceedings{funesmora2014eyediap,
  author = {Funes Mora, Kenneth Alberto and Monay, Florent and Odobez, Jean-Marc},
  title = {{EYEDIAP: A Database for the Development and Evaluation of Gaze Estimation Algorithms
    from RGB and RGB-D Cameras}},
  booktitle = {ETRA},
  year = {2014},
}"""
_RT_GENE_BIBTEX = """@inproceedings{fischer2018rtgene,
  author = {Tobias Fischer and Hyung Jin Chang and Yiannis Demiris},
  title = {{RT-GENE: Real-Time Eye Gaze Estimation in Natural Environments}},
  booktitle = {European Conference on Computer Vision (ECCV)},
  year = {2018},
}"""
_GAZEHUB_BIBTEX = """@article{cheng2024gazehub,
  author = {Yihua Cheng and Haofei Wang and Yiwei Bao and Feng Lu},
  title = {{Appearance-based Gaze Estimation with Deep Learning: A Review and Benchmark}},
  journal = {IEEE Transactions on Pattern Analysis and Machine Intelligence (TPAMI)},
  year = {2024},
}"""

log = logging.getLogger(__name__)

_FACE_HINT = FaceHint(0.5, 0.4)
# Evenly spaced rows that are tried first to locate a file's images, of which some may be missing.
_IMAGE_PROBE_COUNT = 256


class _OriginalDataset(NamedTuple):
    """A dataset that GazeHub preprocesses."""

    info: SourceInfo
    subject_pattern: str
    held_out_subjects: dict[str, str] | None  # Split by subject. The others are training subjects.


_ORIGINAL_DATASETS = {
    "mpiifacegaze": _OriginalDataset(
        mpiifacegaze.MpiiFaceGaze.info, r"p\d\d", mpiifacegaze.HELD_OUT_SUBJECTS
    ),
    "eyediap": _OriginalDataset(
        SourceInfo(
            "eyediap",
            "EYEDIAP",
            "",
            Licence("EYEDIAP end user licence", "Read the terms that you signed."),
            bibtex=_EYEDIAP_BIBTEX,
            citation='Funes Mora, Monay, Odobez. "EYEDIAP". ETRA 2014.',
        ),
        r"p\d\d?",
        {"p11": "validation", "p14": "validation", "p15": "test", "p16": "test"},
    ),
    "gaze360": _OriginalDataset(gaze360.Gaze360.info, r"[^/]+/\d+", None),
    "eth-xgaze": _OriginalDataset(
        eth_xgaze.EthXGaze.info,
        r"subject\d{4}",
        {f"subject{number:04d}": split for number, split in eth_xgaze.HELD_OUT_SUBJECTS.items()},
    ),
    "rt-gene": _OriginalDataset(
        SourceInfo(
            "rt-gene",
            "RT-GENE",
            "",
            Licence.named("cc-by-nc-sa-4.0"),
            bibtex=_RT_GENE_BIBTEX,
            citation='Fischer, Chang, Demiris. "RT-GENE". ECCV 2018.',
        ),
        r"s\d{3}",
        dict.fromkeys(["s014", "s015", "s016"], "validation")
        | dict.fromkeys(["s003", "s004", "s007", "s009"], "test"),
    ),
}


class _Row(NamedTuple):
    path: str  # Relative to the image directory.
    subject: str
    gaze: np.ndarray  # (3,)
    head: np.ndarray  # (3,), NaN if unknown
    rotation: np.ndarray | None = None  # (3, 3) R_n
    camera_index: int | None = None
    frame: int | None = None


class _LabelIndex(NamedTuple):
    """The contents of all label files."""

    rows_by_split: dict[str, list[_Row]]
    errors: list[FileError]
    has_original_subjects: bool  # Whether the subjects are named as in the original dataset.
    has_subject_in_two_splits: bool
    has_hashed_splits: bool  # Whether `assign_splits` decided them.


@dataclass(frozen=True)
class GazeHub(Loader):
    name: str | None = None
    license: str | None = None
    dataset: str | None = None  # The original dataset, whose license then applies.
    axes: str | None = None  # Of the gaze vectors, if the header does not determine them.
    angles: str | None = None  # The order of pitch and yaw, likewise.
    image_directory: Path | None = None  # Replaces Image/. RT-GENE's script copies no images.

    info = SourceInfo(
        name="gazehub",
        title="a dataset in GazeHub's layout",
        summary="MPIIFaceGaze, EYEDIAP, Gaze360, ETH-XGaze or RT-GENE, as preprocessed faces.",
        licence=Licence("unknown", "They are those of the dataset underneath, which nobody named."),
        download="https://phi-ai.buaa.edu.cn/Gazehub/, whose scripts run on each original download",
        layout="Image/ and Label/*.label",
        bibtex=_GAZEHUB_BIBTEX,
        citation='Cheng, Wang, Bao, Lu. "Appearance-based Gaze Estimation with Deep Learning: A '
        'Review and Benchmark". TPAMI 2024.',
        splits="As the label files are named, or else by subject, as lgdata splits the original.",
        notes=(
            "Gaze360 and RT-GENE come as plain crops, and are normalized here. The other datasets' "
            "images come normalized, and only ETH-XGaze's rows keep the rotation to the real "
            "camera.",
            "Where a column Smat shows that the gaze was scaled with the image, that is undone, so "
            "the labels are true directions and differ from GazeHub's.",
            "GazeHub mirrors MPIIFaceGaze's images whose WhichEye is right. They stay mirrored, "
            "with the matching gaze, and the source's head angles are null for them.",
        ),
    )
    marker = "[Ll]abel*/**/*.[Ll][Aa][Bb][Ee][Ll]"
    padding = 0.25
    as_stored = True

    def __post_init__(self) -> None:
        if self.dataset == "gazecapture":
            raise LgdataError(labels.GAZECAPTURE_ERROR)
        options = {
            "dataset": [*_ORIGINAL_DATASETS],
            "axes": [*labels.AXIS_SIGNS],
            "angles": [*labels.ANGLE_ORDERS],
        }
        for name, choices in options.items():
            if getattr(self, name) not in (None, *choices):
                raise LgdataError(f"The option {name} is one of: {'; '.join(choices)}.")

    @property
    def prenormalised(self) -> bool:  # type: ignore[override]
        return not self.gaze_along_ray

    @property
    def gaze_along_ray(self) -> bool:  # type: ignore[override]
        return self._original_name in labels.CROPPED_DATASETS

    def describe(self) -> SourceInfo:
        name = self.name or self.info.name
        info = replace(
            self.info,
            name=name,
            title=name,
            user_splits=self._label_index.has_subject_in_two_splits,
        )
        if self._original_name and self._label_index.has_original_subjects:
            separator = _ORIGINAL_DATASETS[self._original_name].info.subject_group_separator
            info = replace(info, people_of=self._original_name, subject_group_separator=separator)
        if self.dataset:
            original = _ORIGINAL_DATASETS[self.dataset].info
            info = replace(
                info,
                title=f"{original.title} (GazeHub)",
                licence=original.licence,
                citation=f"{original.citation} Prepared as in: {info.citation}",
                bibtex=f"{original.bibtex}\n\n{info.bibtex}",
            )
        return replace(info, licence=Licence.named(self.license)) if self.license else info

    def shards(self) -> Iterator[Shard | FileError]:
        yield from self._label_index.errors
        for split in SPLITS:
            yield Shard(split, self.root, self._label_index.rows_by_split[split])

    def samples(self, shard: Shard) -> Iterator[Sample]:
        for row in shard.rows:
            yield Sample(
                row.path,
                row.subject,
                gaze=row.gaze,
                file=self._image_root / row.path,
                hint=_FACE_HINT,
                head=row.head,
                rotation=row.rotation,
                dim=row.frame is not None and row.frame > eth_xgaze.LAST_WELL_LIT_FRAME,
                camera_index=row.camera_index,
                frame=row.frame,
            )

    def lens(self, sample: Sample, image: DecodedImage) -> CameraIntrinsics:
        return CameraIntrinsics(eth_xgaze.make_patch_camera(image.full_shape))

    def get_split_key(self, sample_id: str, subject: str) -> str | None:
        return _get_subject_group(subject) if self._label_index.has_hashed_splits else None

    def __getstate__(self) -> dict[str, object]:
        """Omit the index: a worker receives only the rows of its chunk."""
        return {name: value for name, value in vars(self).items() if name != "_label_index"}

    @cached_property
    def _label_paths(self) -> list[Path]:
        paths = sorted(self.root.glob(str(self.marker)))
        return [
            path for path in paths if not is_ignored_file(path) and not _is_unlabeled_split(path)
        ]

    @cached_property
    def _original_name(self) -> str | None:
        names = (labels.identify_dataset(labels.read_header(path)) for path in self._label_paths)
        return self.dataset or next(filter(None, names), None)

    @cached_property
    def _image_root(self) -> Path:
        return self.image_directory or min(self.root.glob("[Ii]mage*/"), default=self.root)

    @cached_property
    def _label_index(self) -> _LabelIndex:
        rows: dict[str, _Row] = {}  # An image may be listed in the files of several folds.
        named_splits: dict[str, set[str]] = defaultdict(set)
        errors = []
        # A file counts even if its images are absent, so that each `append` has the same splits.
        file_splits = set()
        for label_path in self._label_paths:
            split = self._get_named_split(label_path)
            try:
                file_rows = self._parse_rows(labels.read_label_file(label_path))
            except FileError as error:
                errors.append(error)
                file_splits.add(split)
                continue
            if file_rows:
                file_splits.add(split)
            for row in file_rows:
                rows.setdefault(row.path, row)
                if split:
                    named_splits[row.path].add(split)

        subjects = {row.subject for row in rows.values()}
        original = _ORIGINAL_DATASETS.get(self._original_name or "")
        if original and not all(re.fullmatch(original.subject_pattern, name) for name in subjects):
            original = None  # A user's own subjects, under a known header.
        fixed_splits = _get_fixed_splits(
            rows,
            named_splits,
            file_splits - {None},
            original.held_out_subjects if original else None,
        )
        split_by_path = _assign_hashed_splits(rows) if fixed_splits is None else fixed_splits
        rows_by_split = {
            split: [row for row in rows.values() if split_by_path[row.path] == split]
            for split in SPLITS
        }
        subject_splits = {(row.subject, split_by_path[row.path]) for row in rows.values()}
        return _LabelIndex(
            rows_by_split,
            errors,
            bool(original),
            len(subject_splits) > len(subjects),
            fixed_splits is None,
        )

    def _get_named_split(self, label_path: Path) -> str | None:
        """Return the split that the name of `label_path`, or of its directory, states."""
        split = SPLIT_ALIASES.get(label_path.stem.lower())
        if self._original_name == "rt-gene":  # Its script writes every fold into Label/test/.
            return split
        return split or SPLIT_ALIASES.get(label_path.parent.name.lower())

    def _parse_rows(self, label_file: labels.LabelFile) -> list[_Row]:
        if not label_file.line_numbers:
            return []
        gaze = label_file.parse_gaze(self.axes, self.angles)
        head_directions = label_file.parse_head_directions()
        paths = _parse_image_paths(label_file)
        prefix = self._find_image_prefix(label_file.path, paths)
        origins = label_file.columns.get("origin", paths)
        columns: list[list] = [
            [prefix + path for path in paths],
            [_parse_subject(*pair, label_file.path) for pair in zip(paths, origins, strict=True)],
            list(gaze),
            list(head_directions),
        ]
        if label_file.dataset_name == "eth-xgaze":
            columns += [
                list(label_file.parse_numbers("normmat", 9).reshape(-1, 3, 3))
                if "normmat" in label_file.columns
                else [None] * len(paths),
                label_file.parse_indices("cam_index"),
                label_file.parse_indices("frame_index"),
            ]
        return [_Row(*values) for values in zip(*columns, strict=True)]

    def _find_image_prefix(self, label_path: Path, paths: list[str]) -> str:
        """Return the subdirectory of the image directory that `paths` are relative to.

        It is empty except for ETH-XGaze, whose script writes one subdirectory per split.
        """
        # With `append`, any few of the images may be present, so each one is tried in the end.
        probe_paths = paths[:: max(1, len(paths) // _IMAGE_PROBE_COUNT)] + paths
        has_directory = cache(lambda name: (self._image_root / name).is_dir())
        for path, prefix in product(probe_paths, ("", f"{label_path.stem}/", "train/")):
            name = prefix + path
            if has_directory(name.rpartition("/")[0]) and (self._image_root / name).is_file():
                return prefix
        raise MissingImageError(
            label_path,
            f"its images, such as {paths[0]}, are not in {self._image_root}. Pass their directory "
            "as the option image_directory=DIRECTORY. For RT-GENE that is the original download.",
        )


def _is_unlabeled_split(label_path: Path) -> bool:
    """Return True if `label_path` is Gaze360's unused fourth split or ETH-XGaze's test set."""
    if label_path.stem.lower() == "test":
        return labels.read_header(label_path)[:2] == ["face", "head"]
    return label_path.stem.lower() == "unused"


def _get_fixed_splits(
    rows: dict[str, _Row],
    named_splits: dict[str, set[str]],
    file_splits: set[str | None],
    held_out_subjects: dict[str, str] | None,
) -> dict[str, str] | None:
    """Return the split of each image path in `rows`, or None if the source does not fix them.

    The label files' names (`named_splits`) decide if they give every image exactly one split, and
    `file_splits` is not only train. Otherwise `held_out_subjects` decides, unless it is None.
    """
    ambiguous_paths = [path for path, splits in named_splits.items() if len(splits) > 1]
    if ambiguous_paths:
        log.warning(
            "%s is listed in the label files of several splits, so the files' names are ignored "
            "and the splits are assigned by subject.",
            ambiguous_paths[0],
        )
    elif len(named_splits) == len(rows) and file_splits != {"train"}:
        return {path: split for path, (split,) in named_splits.items()}
    if held_out_subjects:
        return {path: held_out_subjects.get(row.subject, "train") for path, row in rows.items()}
    return None


def _get_subject_group(subject: str) -> str:
    # A Gaze360 subject is RECORDING/TRACK, and one person has several tracks in a recording.
    return subject.partition("/")[0]


def _assign_hashed_splits(rows: dict[str, _Row]) -> dict[str, str]:
    """Return the split of each image path in `rows`, from a hash of its subject's group."""
    groups = {path: _get_subject_group(row.subject) for path, row in rows.items()}
    split_by_group = assign_splits(groups.values())
    return {path: split_by_group[group] for path, group in groups.items()}


def _parse_image_paths(label_file: labels.LabelFile) -> list[str]:
    paths = []
    for line_number, field in zip(label_file.line_numbers, label_file.columns["face"], strict=True):
        path = field.replace("\\", "/").removeprefix("./")
        if path.startswith("/") or ":" in path or ".." in path.split("/"):
            raise FileError(
                label_file.path, f"line {line_number}: {field} is not a path inside Image/"
            )
        paths.append(path)
    return paths


def _parse_subject(path: str, origin: str, label_path: Path) -> str:
    """Return the subject's name, as lgdata's loader of the original dataset has it.

    It comes from a Gaze360 `origin`, or else the directories of `path`, or else `label_path`.
    """
    track_match = re.search(r"([^/]+)/head/(\d+)/", origin.replace("\\", "/"))
    if track_match:
        return f"{track_match[1]}/{track_match[2]}"
    for directory in path.split("/")[:-1]:
        if directory.lower() not in SPLIT_ALIASES and directory.lower() != "face":
            return re.sub(r"_(no)?glasses$", "", directory)
    return label_path.stem
