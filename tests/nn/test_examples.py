import runpy
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_plain_loop_nears_the_best_worst_recall(capsys):
    runpy.run_path(str(EXAMPLES / "plain_loop.py"), run_name="__main__")
    ordinary, ours = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert ordinary < 0.65 < 0.75 < ours


def test_the_trainer_learns_and_resumes_with_its_multipliers(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path)])
    example = runpy.run_path(str(EXAMPLES / "hugging_face_trainer.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.75
    multipliers = example["trainer"].model.csst.multipliers
    assert np.ptp(multipliers) > 0.01
    resumed = example["make_trainer"](str(tmp_path))
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-100"))
    np.testing.assert_allclose(resumed.model.csst.multipliers, multipliers, atol=0.005)
