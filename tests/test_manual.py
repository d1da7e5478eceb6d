"""The manual's examples run, in the order of their page."""

import re
import shlex
from pathlib import Path

import blobs
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import everyclass
from everyclass.cli import app

ROOT = Path(__file__).parents[1]


def follow(page, only="python|sh", **names):
    for language, code in re.findall(rf"```({only})\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^everyclass (.*)", code, re.M):
            result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0, line
    return names


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = follow("docs/tutorial.md")
    written = pd.read_csv("decisions.csv")["prediction"]
    assert names["decisions"]["prediction"].fillna("").tolist() == written.fillna("").tolist()
    assert names["project"].report["requirements"][0]["verdict"] == "met"
    new = names["orders"](5000, seed=1)
    result = names["model"].evaluate(new, "outcome")
    assert result["accuracy"]["value"] >= 0.9 and result["answered"]["value"] > 0.5
    assert everyclass.load("alerts").evaluate(new)["per_class"]["fraud"]["recall"] > 0.7
    assert any("amount" in alarm for alarm in names["alarms"])


def test_the_worked_examples_of_goals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = follow("docs/guides/goals.md")
    fraud = names["capped"].evaluate(names["new"])["per_class"]["fraud"]
    assert fraud["coverage"] <= 0.033 and fraud["recall"] > 0.65


def test_the_walk_throughs_for_text_and_images(tmp_path, monkeypatch):
    monkeypatch.setenv("EVERYCLASS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "text").mkdir()
    monkeypatch.chdir(tmp_path / "text")
    assert follow("docs/guides/text.md")["answers"].tolist() == ["billing", "shipping"]
    monkeypatch.chdir(tmp_path)
    digits, answers = follow("docs/guides/images.md")["digits"], pd.read_csv("answers.csv")
    truth = digits.target[answers["file"].str.removesuffix(".png").astype(int)]
    assert len(answers) == 20 and (answers["prediction"] == truth).mean() >= 0.9
    assert follow("docs/guides/end-to-end.md")["model"].classes == ("0", "1")
    assert everyclass.load("trained").classes == ("0", "1")


def test_the_pages_on_using_a_model(blob_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blob_model.save("model")
    frame = blobs.training(labeled=(30, 12, 6), unlabeled=(60, 20, 10))
    frame.to_csv("data.csv", index=False)
    blobs.fresh((20, 20, 20)).to_csv("test.csv", index=False)
    assert list(follow("docs/guides/export.md")["prediction"]) == list(
        blob_model.predict("test.csv")
    )
    follow("docs/guides/report.md", model=blob_model)
    assert all("rare" in Path(f"{name}.html").read_text() for name in ("on-test", "from-python"))
    frame[48:58].assign(label="mid").to_csv("round1-filled.csv", index=False)
    follow("docs/guides/sheets.md", everyclass=everyclass, model=blob_model, frame=frame)
    assert everyclass.load("better").report["round"]["labels"] == 10
    given = {"everyclass": everyclass, "model": blob_model, "ask_for_labels": lambda _: "rare"}
    # Its commands need a person between them. The tutorial runs the same ones.
    names = follow("docs/guides/labeling.md", only="python", frame=frame, **given)
    assert len(names["positions"]) == 50 and Path("next.html").exists()
    assert names["record"]["audit"]["labeled"] == len(names["sheet"])


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda p: p.relative_to(ROOT).as_posix(),
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text(encoding="utf-8").split("## Manual")[1]
    pages = {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages == set(re.findall(r"\((docs/[^)]*)\)", manual))


def test_the_reference_lists_every_command_and_method():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    commands = get_command(app).commands
    assert [name for name in commands if f"| `{name} " not in reference] == []
    methods = [name for name in vars(everyclass.Model) if not name.startswith("_")]
    assert [name for name in methods if not re.search(rf"`(Model\.)?{name}\b", reference)] == []
