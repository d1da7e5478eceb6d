import signal

import blobs
import forked
import pytest
from reading import read_manifest

FIT = ("fit", "data.csv", "--method", "csst", "--steps", "100", "--require", "recall[rare]>=0.6")

# The real command, which signals itself in the middle of the 51st step.
INTERRUPTED = """
import os, sys
from everyclass.cli import main
from everyclass.training.gradient import checkpoints, loop
number, step = int(sys.argv.pop(1)), loop.Loop.step
if number == 9:
    checkpoints.Checkpoints.is_due = lambda self: True
def failing(self, count, done):
    step(self, count, done)
    if count == 50:
        os.kill(os.getpid(), number)
loop.Loop.step = failing
main()
"""


def write_data(folder):
    blobs.training(unlabeled=(200, 40, 10)).to_csv(folder / "data.csv", index=False)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    write_data(folder := tmp_path_factory.mktemp("unbroken"))
    forked.Python("-m", "everyclass", *FIT, "--out", "whole", cwd=folder).ended()
    return folder / "whole"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_resumed_run_ends_as_an_unbroken_one(run, tmp_path, blob_model, unbroken, number):
    write_data(tmp_path)
    (script := tmp_path / "interrupted.py").write_text(INTERRUPTED)
    ended = forked.Python(script, int(number), *FIT, "--out", "broken", cwd=tmp_path).ended()
    assert ended.returncode != 0 and "Traceback" not in ended.stderr
    left = sorted(file.name for file in (tmp_path / "broken").glob("[!.]*"))
    assert left == ["everyclass-checkpoint.pt", "everyclass-history.jsonl"]

    if number == signal.SIGKILL:
        assert "--resume" in run(*FIT, "--out", "broken").stderr
        assert "--resume" in run("predict", "broken", "data.csv").stderr
        assert "settings: --seed." in run(*FIT, "--out", "broken", "--resume", "--seed", 1).stderr
    else:  # as when the run was to replace a model
        assert "saved at step 51" in ended.stderr
        blob_model.save(tmp_path / "broken")
    resumed = run(*FIT, "--out", "broken", "--resume")
    assert f"from step {50 if number == signal.SIGKILL else 51}" in resumed.stderr
    assert not (tmp_path / "broken" / "everyclass-checkpoint.pt").exists()
    assert not list((tmp_path / "broken").glob(".*"))
    assert read_manifest(tmp_path / "broken") == read_manifest(unbroken)
    history = "everyclass-history.jsonl"
    assert (tmp_path / "broken" / history).read_bytes() == (unbroken / history).read_bytes()


def test_a_finished_run_is_not_resumed(run, unbroken):
    ended = run("fit", unbroken.parent / "data.csv", *FIT[2:], "--out", unbroken, "--resume")
    assert ended.returncode == 2 and "has finished" in ended.stderr
