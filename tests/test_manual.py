"""The manual's examples run, in the order of their page."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import everyclass
from everyclass.cli import app

ROOT = Path(__file__).parents[1]


def follow(page):
    names = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^everyclass (.*)", code, re.M):
            result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0, line
    return names


def test_the_walk_through_for_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = follow("docs/tables.md")
    assert len(names["predictions"]) == len(Path("predictions.csv").read_text().splitlines()) - 1
    assert everyclass.load("model").evaluate("test.csv")["objective"]["value"] > 0.6


def test_the_worked_examples_of_goals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = follow("docs/goals.md")
    fraud = names["capped"].evaluate(names["new"])["per_class"]["fraud"]
    assert fraud["coverage"] <= 0.033 and fraud["recall"] > 0.65


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
