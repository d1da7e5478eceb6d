"""A project and a filled sheet of any release open whole. Never rewrite a fixture.

`answers.json` holds what the release that made the project, from synthetic rows, read in it.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import everyclass

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.glob("project-*")), ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "moved")


def test_it_has_its_labels_its_settings_and_its_model(folder):
    expected = json.loads((folder / "answers.json").read_text())
    project = everyclass.Project(folder / "rows.everyclass")
    labels = project.labels.to_json(orient="split", date_format="iso", index=False)
    assert json.loads(labels) == expected["labels"]
    assert list(project.skipped) == expected["skipped"]
    assert list(project.classes) == expected["classes"]
    assert (project.settings, project.version) == (expected["settings"], expected["version"])
    assert project.status["next_look"] == expected["next_look"]
    rows = pd.read_parquet(HERE / "models-2/rows.parquet")
    answers = everyclass.load(folder / "rows.everyclass").predict(rows)
    assert answers.tolist() == expected["predictions"]


def test_it_takes_its_sheet_back_and_is_fitted_again(folder):
    project, sheet = everyclass.Project(folder / "rows.everyclass"), folder / "sheet.csv"
    filled, before = pd.read_csv(sheet, index_col="row"), project.labels.set_index("row")
    project.add_labels(sheet)
    after = project.labels.set_index("row")
    assert after["label"].to_dict() == before["label"].to_dict() | filled["label"].to_dict()
    assert after["measures"].sum() > before["measures"].sum()
    project.fit(overwrite=True)
    assert project.version == 2
