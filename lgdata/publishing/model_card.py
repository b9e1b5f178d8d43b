"""The model card of a run on the Hub."""

import re
from typing import Any

from lgdata.baselines.records import NETWORK_ONNX_FILE, STANDALONE_ONNX_FILE
from lgdata.baselines.runs import Run
from lgdata.cards.card_merge import join_card
from lgdata.cards.templating import TEMPLATES, get_license_metadata
from lgdata.licences import Licence

MODEL_INDEX_KEY = "model-index"


def render_model_card(run: Run, repo: str, licenses: dict[str, Licence]) -> str:
    """Return the README of `run` in `repo`. `licenses` are its training datasets', by name."""
    metadata: dict[str, Any] = {
        **get_license_metadata(_select_model_license(licenses)),
        "library_name": "lgdata",
        "tags": ["gaze-estimation", "facial-landmarks", "lgdata"],
    }
    if run.validation_error is not None:
        metadata[MODEL_INDEX_KEY] = _build_model_index(run, repo, run.validation_error)
    page = TEMPLATES.get_template("model.md").render(
        run=run,
        repo=repo,
        licenses=licenses,
        hyperparameters=run.task.hyperparameters.to_dict(),
        has_network_onnx=NETWORK_ONNX_FILE in run.files,
        has_standalone_onnx=run.format_version > 1 and STANDALONE_ONNX_FILE in run.files,
    )
    return join_card(metadata, f"\n{page}")


def _build_model_index(run: Run, repo: str, validation_error: float) -> list[dict[str, Any]]:
    """Return the `validation_error` of `run` in the Hub's format for evaluation results.

    A run of several datasets has one error, over all their validation rows.
    """
    dataset_name = " and ".join(provenance.name for provenance in run.task.data)
    result = {
        "task": {"type": "gaze-estimation", "name": "Gaze estimation"},
        "dataset": {
            # A run records no Hub id of its datasets, so this has the form of an id, but no owner.
            "type": re.sub(r"[^\w.-]+", "-", dataset_name, flags=re.ASCII),
            "name": dataset_name,
            "config": run.task.recipe.name,
            "split": "validation",
        },
        "metrics": [
            {
                "type": "mean_angular_error",
                "name": "Validation mean angular error (degrees)",
                "value": round(validation_error, 2),
                "args": {"rows": run.rows["validation"]},
            }
        ],
    }
    return [{"name": repo.partition("/")[2], "results": [result]}]


def _select_model_license(licenses: dict[str, Licence]) -> Licence:
    """Return the one of `licenses` that restricts the model, or a placeholder if several do."""
    restrictive_licenses = {
        data_license.name.lower(): data_license
        for data_license in licenses.values()
        if data_license.hub_id != "cc0-1.0"
    }
    if len(restrictive_licenses) > 1:
        return Licence("those of its training data")
    return next(iter((restrictive_licenses or licenses).values()))
