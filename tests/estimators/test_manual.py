import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from everyclass import GoalScorer
from everyclass.cli import app

PAGE = (Path(__file__).parents[2] / "docs/guides/scikit-learn.md").read_text(encoding="utf-8")


def test_the_snippets_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    assert GoalScorer()(names["pipeline"], names["X_new"], names["y_new"]) > 0.7
    assert GoalScorer("recall[rare]")(names["tuner"], names["X_new"], names["y_new"]) > 0.7
    for line in re.findall(r"^everyclass (.*)", PAGE, re.MULTILINE):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == 0
    header, *rows = result.stdout.splitlines()
    assert (header, len(rows)) == ("prediction,p_common,p_mid,p_rare", 5)
