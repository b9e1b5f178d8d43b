"""The real Hub clients, against a loopback Hub."""

import pickle
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import pytest
import yaml

import lgdata
from lgdata.splits import SPLITS
from lgdata.testing import drawn_face, write_source
from tests.helpers import (
    compute_checksums,
    copy_directory,
    load_rows,
    run_cli,
    run_cli_expecting_error,
    run_cli_json,
)

REPO = "landmarkgaze/eth-xgaze"


@pytest.fixture
def restricted_dataset(get_built_source):
    return get_built_source("eth-xgaze").dataset_directory


def load_landmarks_by_id(*arguments, **options):
    return {
        row_id: row.get("landmarks") for row_id, row in load_rows(*arguments, **options).items()
    }


def test_pushed_dataset_loads_streams_and_trains_by_hub_id(loopback_hub, synthetic_dataset):
    repo = "landmarkgaze/synthetic"
    (copy_directory(synthetic_dataset) / "face.jpg").write_bytes(b"not for the Hub")
    run_cli("push copy --tag v1")
    assert loopback_hub.repos[repo].private
    assert loopback_hub.repos[repo].get_files().keys() == {
        ".gitattributes",
        *compute_checksums(synthetic_dataset),
    }
    for config, options in (
        (None, {}),
        (None, {"streaming": True}),
        ("excluded", {"revision": "v1"}),
    ):
        expected_landmarks = load_landmarks_by_id(synthetic_dataset, config)
        assert expected_landmarks
        assert (
            load_landmarks_by_id(repo, config, cache_dir="empty", **options) == expected_landmarks
        )
    assert run_cli_json("stats", f"{repo}@v1") == run_cli_json("stats", synthetic_dataset)
    run_cli(f"train xgboost {repo} --epochs 3 --out run")
    assert run_cli_json("evaluate run", synthetic_dataset)["split"] == "test"


def test_unchanged_push_makes_no_commit(loopback_hub, restricted_dataset):
    run_cli("push --tag v1", restricted_dataset)
    assert "Nothing has changed" in run_cli("push --tag v1", restricted_dataset).stdout
    assert len(loopback_hub.repos[REPO].commits) == 2


def test_interrupted_push_keeps_the_previous_version_and_resumes(
    loopback_hub, get_built_source, restricted_dataset
):
    run_cli("build eth-xgaze --limit 6 --out trial --root", get_built_source("eth-xgaze").root)
    run_cli("push trial --tag v1")
    previous_files = loopback_hub.repos[REPO].get_files()
    assert "limit 6" in run_cli_expecting_error("push", restricted_dataset)
    assert "v1 marks another version" in run_cli_expecting_error(
        "push --overwrite --tag v1", restricted_dataset
    )
    loopback_hub.inject_error = lambda request: 400 if "/commit/" in request else None
    run_cli_expecting_error("push --overwrite", restricted_dataset)
    assert loopback_hub.repos[REPO].get_files() == previous_files
    loopback_hub.inject_error = lambda request: None
    loopback_hub.requests.clear()
    run_cli("push --overwrite", restricted_dataset)
    assert not [request for request in loopback_hub.requests if "/blobs/" in request]
    assert loopback_hub.repos[REPO].get_files().keys() == {
        ".gitattributes",
        *compute_checksums(restricted_dataset),
    }
    assert len(load_rows(REPO, revision="v1")) <= 6 < len(load_rows(REPO))


def test_public_push_of_restricted_dataset_requires_licensor_permits(
    loopback_hub, restricted_dataset
):
    assert "--licensor-permits" in run_cli_expecting_error(
        "push --public --gated", restricted_dataset
    )
    assert not loopback_hub.requests
    loopback_hub.create_repo(REPO, private=False)
    assert "--licensor-permits" in run_cli_expecting_error("push", restricted_dataset)
    assert len(loopback_hub.repos[REPO].commits) == 1
    run_cli("push --public --gated --licensor-permits", restricted_dataset)
    assert loopback_hub.repos[REPO].gated == "manual"


def test_openly_licensed_dataset_becomes_public_only_with_the_flag(loopback_hub, get_built_source):
    source = get_built_source("folder")
    assert "(unknown)" in run_cli_expecting_error("push --public", source.dataset_directory)
    run_cli("build folder --license 'CC BY 4.0' --out open --root", source.root)
    loopback_hub.create_repo("lab/public", private=False)
    assert "Pass --public" in run_cli_expecting_error("push open --repo lab/public")
    run_cli("push open --repo lab/gaze")
    assert loopback_hub.repos["lab/gaze"].private
    run_cli("push open --repo lab/gaze --public")
    assert not loopback_hub.repos["lab/gaze"].private


def test_overwrite_refuses_foreign_files_and_another_source(
    loopback_hub, get_built_source, restricted_dataset
):
    loopback_hub.create_repo(
        "lab/other", private=True, files={"README.md": b"ours", "data.csv": b""}
    )
    assert "holds files that are not an lgdata dataset" in run_cli_expecting_error(
        "push --overwrite --repo lab/other", restricted_dataset
    )
    run_cli("push", restricted_dataset)
    assert "holds eth-xgaze, not gaze360" in run_cli_expecting_error(
        "push --overwrite --repo", REPO, get_built_source("gaze360").dataset_directory
    )


def test_dry_run_and_corrupt_dataset_send_no_write_request(loopback_hub, restricted_dataset):
    assert "manifest.json" in run_cli("push --dry-run", restricted_dataset).stdout
    (copy_directory(restricted_dataset) / "README.md").unlink()
    assert "fails verification" in run_cli_expecting_error("push copy")
    assert {request.split()[0] for request in loopback_hub.requests} == {"GET"}


def test_missing_token_error_names_login_and_sends_no_request(
    loopback_hub, restricted_dataset, monkeypatch
):
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in run_cli_expecting_error("push", restricted_dataset)
    assert not loopback_hub.requests


@pytest.mark.parametrize(
    ("status", "advice", "attempt_count"),
    [
        (401, "does not accept your token", 1),
        (403, "--repo YOUR_NAME/eth-xgaze", 1),
        (429, "Wait", 4),
        (503, "later", 4),
    ],
)
def test_http_status_determines_advice_and_attempt_count(
    loopback_hub, restricted_dataset, status, advice, attempt_count
):
    loopback_hub.inject_error = lambda request: status if "/repos/create" in request else None
    assert advice in run_cli_expecting_error("push", restricted_dataset)
    assert loopback_hub.requests.count("POST /api/repos/create") == attempt_count


@pytest.mark.parametrize("status", [429, 500])
def test_transient_commit_error_is_retried(loopback_hub, restricted_dataset, status):
    pending_errors = [status]
    loopback_hub.inject_error = lambda request: (
        pending_errors.pop() if pending_errors and "/commit/" in request else None
    )
    run_cli("push", restricted_dataset)
    assert not pending_errors
    assert "manifest.json" in loopback_hub.repos[REPO].get_files()


def test_unknown_or_private_hub_id_error_suggests_login(loopback_hub):
    assert "unknown, private or gated" in run_cli_expecting_error(
        "train siamese lab/nothing --out run"
    )
    loopback_hub.inject_error = lambda request: 401
    assert "hf auth login" in run_cli_expecting_error("stats lab/secret")


def build_folder_dataset(get_built_source, output_directory, edit_labels=lambda text: text):
    root = copy_directory(get_built_source("folder").root, f"{output_directory}-raw")
    labels_path = root / "labels.csv"
    labels_path.write_text(edit_labels(labels_path.read_text()))
    run_cli(f"build folder --license cc-by-4.0 --out {output_directory} --root", root)
    return output_directory


def test_public_push_is_refused_if_private_history_has_another_version(
    loopback_hub, get_built_source
):
    named_dataset = build_folder_dataset(
        get_built_source, "named", lambda text: text.replace(",person0,", ",Real Name,")
    )
    run_cli("push --repo lab/study", named_dataset)
    pseudonymized_dataset = build_folder_dataset(get_built_source, "pseudonymized")
    command = f"push {pseudonymized_dataset} --repo lab/study --overwrite"
    assert "Push to a new --repo" in run_cli_expecting_error(command, "--public")
    run_cli(command)
    assert "Push to a new --repo" in run_cli_expecting_error(command, "--public")
    assert loopback_hub.repos["lab/study"].private


def test_dataset_with_same_ids_and_different_images_is_refused(loopback_hub, get_built_source):
    run_cli("push --repo lab/study", get_built_source("folder").dataset_directory)
    other_subjects = [
        [drawn_face(7 + subject, frame) for frame in range(5)] for subject in range(3)
    ]
    write_source("folder", "raw", other_subjects)
    run_cli("build folder --root raw --out other")
    assert "have different images" in run_cli_expecting_error("push other --repo lab/study")


def test_card_uses_the_repo_id_and_keeps_remote_edits(
    loopback_hub, get_built_source, restricted_dataset
):
    run_cli("push --repo me/study", restricted_dataset)
    repo = loopback_hub.repos["me/study"]
    card = repo.get_files()["README.md"].decode()
    assert 'load_dataset("me/study"' in card
    assert "landmarkgaze/" not in card
    config_info = yaml.safe_load(card.split("---\n")[1])["dataset_info"][0]
    assert config_info["description"].startswith("lgdata manifest: ")
    edited_card = card.replace("---\n", "---\nextra_gated_prompt: Ask.\n", 1) + "\nEthics: 27-04.\n"
    repo.add_commit(repo.get_files() | {"README.md": edited_card.encode()})
    run_cli("build eth-xgaze --limit 9 --out trial --root", get_built_source("eth-xgaze").root)
    for _ in range(2):
        run_cli("push trial --repo me/study --overwrite")
        card = repo.get_files()["README.md"].decode()
        assert [card.count(text) for text in ("Ethics: 27-04.", "prompt: Ask.", "--limit 9")] == [
            1,
            1,
            1,
        ]


@pytest.mark.parametrize(
    ("failing_endpoint", "response", "advice"),
    [
        (
            "validate-yaml",
            (400, {"errors": [{"message": "no such license"}]}, {}),
            "no such license",
        ),
        ("validate-yaml", (502, b"<html>Bad gateway</html>", {}), "later"),
        ("/blobs/", (403, b"", {}), "You cannot write"),
    ],
)
def test_error_during_commit_is_translated_to_advice(
    loopback_hub, restricted_dataset, monkeypatch, failing_endpoint, response, advice
):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    loopback_hub.inject_error = lambda request: response if failing_endpoint in request else None
    assert advice in run_cli_expecting_error("push", restricted_dataset)


def test_retry_delay_follows_the_rate_limit_header(loopback_hub, restricted_dataset, monkeypatch):
    pending_errors = [(429, {}, {"RateLimit": '"api";r=0;t=37'})]
    sleep_seconds = []
    monkeypatch.setattr("time.sleep", sleep_seconds.append)
    loopback_hub.inject_error = lambda request: (
        pending_errors.pop() if pending_errors and "/repos/create" in request else None
    )
    run_cli("push", restricted_dataset)
    assert 37 in sleep_seconds


def test_split_leakage_is_refused_although_checksums_match(
    loopback_hub, get_built_source, monkeypatch
):
    # One cycle per subject, because threads read the shards in any order.
    splits = defaultdict(lambda: cycle(SPLITS))
    monkeypatch.setattr("lgdata.loaders.gazegene._get_split", lambda subject: next(splits[subject]))
    root = copy_directory(get_built_source("gazegene").root)
    for path in list(root.glob("*/subject*/labels/*camera0.pkl")):
        labels = pickle.loads(path.read_bytes())
        if "img_path" in labels:
            labels["img_path"] = [f"./{image_path}" for image_path in labels["img_path"]]
        path.with_name(path.name.replace("camera0", "camera1")).write_bytes(pickle.dumps(labels))
    run_cli("build gazegene --root copy --out leaky")
    assert "in two splits" in run_cli_expecting_error("push leaky")


def test_pushed_run_evaluates_and_predicts_by_hub_id(
    loopback_hub, get_trained_run, synthetic_dataset, synthetic_subjects
):
    run = get_trained_run("siamese")
    run_cli("push --repo lab/gaze --public --tag v1", run)
    assert 'load_run("lab/gaze"' in loopback_hub.repos["lab/gaze"].get_files()["README.md"].decode()
    assert run_cli_json("evaluate lab/gaze@v1", synthetic_dataset) == run_cli_json(
        "evaluate", run, synthetic_dataset
    )
    assert lgdata.GazePredictor("lab/gaze")(synthetic_subjects[0][0].pixels)[0].status == "ok"
    assert "holds another run" in run_cli_expecting_error(
        "push --repo lab/gaze", get_trained_run("xgboost")
    )


def test_run_inherits_dataset_license_through_fine_tuning(
    loopback_hub, get_built_source, synthetic_dataset
):
    run_cli("train xgboost --out first --epochs 2", get_built_source("gaze360").dataset_directory)
    run_cli("train xgboost --out tuned --epochs 2 --init first", synthetic_dataset)
    for run in ("first", "tuned"):
        assert "license of gaze360" in run_cli_expecting_error(
            f"push {run} --repo lab/{run} --public"
        )
        run_cli(f"push {run} --repo lab/{run}")
        assert loopback_hub.repos[f"lab/{run}"].private


def test_card_keeps_a_standard_hub_license_id(get_built_source):
    run_cli(
        "build folder --license cc-by-nc-nd-4.0 --out out --root", get_built_source("folder").root
    )
    assert "\nlicense: cc-by-nc-nd-4.0\n" in Path("out/README.md").read_text()
