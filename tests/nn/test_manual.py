import re
from pathlib import Path

import torch

PAGE = (Path(__file__).parents[2] / "docs/guides/pytorch.md").read_text(encoding="utf-8")


def test_the_snippets_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    is_right = names["predictions"] == names["held_labels"]
    assert is_right.view(3, 50).float().mean(1).min() > 0.7
    assert torch.equal(names["resumed"].gain, names["criterion"].gain)
