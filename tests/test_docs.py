"""The manual's examples run, and its links and commands exist."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lgdata.cli import main
from lgdata.io.images import write_image
from lgdata.source import SPLITS
from tests.helpers import PROJECT_DIRECTORY, copy_directory, load_rows, spawn_cli

PAGES = [
    PROJECT_DIRECTORY / "README.md",
    *sorted(PROJECT_DIRECTORY.glob("docs/*.md")),
    PROJECT_DIRECTORY / "baselines/pretrained/README.md",
]
PAGES_WITH_OWN_TEST = ("add-a-dataset.md", "own-detectors.md", "results-section.md")
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@parametrize_pages
def test_links_resolve_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@parametrize_pages
def test_shell_examples_parse(page):
    for line in re.split("\n|&& ", "".join(find_code_blocks(page, "sh")).replace("\\\n", "")):
        if match := re.match(r"(?:uv run --extra \w+ )?lgdata (.*)", line):
            name, *arguments = shlex.split(re.sub(r"\$\w+", "0", match[1]), comments=True)
            assert main.commands[name].make_context(name, arguments).params is not None


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if find_code_blocks(p, "python") and p.name not in PAGES_WITH_OWN_TEST],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, synthetic_dataset, get_built_source, synthetic_subjects):
    copy_directory(synthetic_dataset, "landmarkgaze/synthetic")
    copy_directory(get_built_source("gaze360").root, "raw/gaze360")
    write_image(Path("photo.jpg"), synthetic_subjects[0][0].pixels)
    namespace = {}
    for block in find_code_blocks(page, "python"):
        exec(block, namespace)
    assert len(namespace) > 1


def test_ci_runs_the_test_command_of_the_readme():
    readme_commands = "".join(find_code_blocks(PROJECT_DIRECTORY / "README.md", "sh"))
    (test_command,) = re.findall(r"^(.*pytest.*?) *#", readme_commands, re.M)
    assert test_command in (PROJECT_DIRECTORY / ".ci/run").read_text().splitlines()


def test_example_plugin_installs_and_builds(synthetic_subjects):
    plugin = copy_directory(PROJECT_DIRECTORY / "docs/example-plugin")
    loader_source, check_script = find_code_blocks(
        PROJECT_DIRECTORY / "docs/add-a-dataset.md", "python"
    )
    assert loader_source == (plugin / "lgdata_mylab.py").read_text()
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", "site", plugin]
    subprocess.run(install, check=True)
    for split, faces in zip(SPLITS, synthetic_subjects, strict=True):
        subject_directory = Path("raw/mylab", split, f"{split}-person")
        for frame, face in enumerate(faces):
            write_image(subject_directory / f"{frame}.jpg", face.pixels)
        (subject_directory / "gaze.json").write_text(
            json.dumps({f"{i}.jpg": f.gaze.tolist() for i, f in enumerate(faces)})
        )
    environment = os.environ | {"PYTHONPATH": "site"}
    subprocess.run([sys.executable, "-c", check_script], env=environment, check=True)
    process = spawn_cli("build mylab", env=environment)
    assert process.wait() == 0, process.communicate()[0]
    assert len(load_rows("landmarkgaze/mylab")) == 15
