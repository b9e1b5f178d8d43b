"""Copy the London and FairFace photographs into the eye network's training and test directories."""

import csv
import shutil
from pathlib import Path

import click

from benchmarks.common import EXISTING_DIRECTORY, list_portrait_paths

_LONDON_SUBJECTS_BY_SPLIT = {
    "train": "001 002 005 007 010 011 014 017 020 021 025 027 031 032 036 038 042 043 061 063 067 "
    "068 081 083 090 091 096 099 102 103 107 112 115 117 120 122 125 126 129 131 135 136 139 141 "
    "144 172",
    "test": "004 008 013 018 024 029 034 039 045 064 070 086 094 100 105 113 119 123 128 132 138 "
    "142",
}
_ADULT_AGE_GROUPS = ("20-29", "30-39", "40-49", "50-59", "60-69", "more than 70")
_FAIRFACE_NUMBERS_BY_SPLIT = {"train": range(5001, 40_001), "test": range(1, 5001)}


def copy_images(paths: list[Path], output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copyfile(path, output_directory / path.name)


def split_london(portrait_directory: Path, output_directory: Path) -> None:
    """Copy the images named SUBJECT_ANYTHING.jpg in `portrait_directory`."""
    for split, subjects in _LONDON_SUBJECTS_BY_SPLIT.items():
        paths = [
            path
            for path in list_portrait_paths(portrait_directory)
            if path.name.partition("_")[0] in subjects.split()
        ]
        copy_images(paths, output_directory / f"london-{split}")


def split_fairface(root: Path, output_directory: Path) -> None:
    """Copy the adults that `root`/fairface_label_train.csv lists, and write their people.csv."""
    with (root / "fairface_label_train.csv").open(newline="") as file:
        adults = [row for row in csv.DictReader(file) if row["age"] in _ADULT_AGE_GROUPS]
    for split, numbers in _FAIRFACE_NUMBERS_BY_SPLIT.items():
        rows = [row for row in adults if int(Path(row["file"]).stem) in numbers]
        directory = output_directory / f"fairface-{split}"
        copy_images([root / row["file"] for row in rows], directory)
        with (directory / "people.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["image", "age", "gender", "race"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(row | {"image": Path(row["file"]).name} for row in rows)


@click.command(help=__doc__)
@click.argument("london", type=EXISTING_DIRECTORY)
@click.argument("fairface", type=EXISTING_DIRECTORY)
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def main(london: Path, fairface: Path, output_directory: Path) -> None:
    split_london(london, output_directory)
    split_fairface(fairface, output_directory)


if __name__ == "__main__":
    main()
