import blobs
import pytest
import torch
from numpy.testing import assert_array_equal

import everyclass
from everyclass.training.gradient.checkpoints import Checkpoints
from everyclass.training.gradient.loop import Loop


def test_a_checkpoint_that_cannot_be_written_is_told_once_and_ends_no_run(
    tmp_path, monkeypatch, caplog
):
    def blocked(self):
        self.path.mkdir(exist_ok=True)
        return True

    monkeypatch.setattr(Checkpoints, "is_due", blocked)
    rows = blobs.training(unlabeled=(0, 0, 0))
    model = everyclass.fit(rows, method="erm", steps=5, checkpoint=tmp_path / "state.pt")
    assert model.classes == blobs.CLASSES
    assert caplog.text.count("has no checkpoint. Cannot write") == 1


@pytest.mark.parametrize("stamp", [{}, {"format": 1}, {"format": 99}])
def test_a_checkpoint_of_another_release_is_refused_and_kept(stamp, tmp_path):
    torch.save(stamp | {"fingerprint": "", "state": {"step": 5}}, file := tmp_path / "state.pt")
    content = file.read_bytes()
    with pytest.raises(everyclass.InputError, match=r"another release.*--overwrite"):
        everyclass.fit(blobs.training(), method="erm", checkpoint=file, resume=True)
    assert file.read_bytes() == content


def test_a_stop_after_the_last_step_loses_no_step(tmp_path, monkeypatch):
    knobs = {"method": "csst", "steps": 20, "checkpoint": tmp_path / "state.pt"}
    rows = blobs.training()
    whole = everyclass.fit(rows, **knobs)
    monkeypatch.delattr(Loop, "step")
    resumed = everyclass.fit(rows, resume=True, **knobs)
    assert_array_equal(resumed.predict_proba(rows), whole.predict_proba(rows))


def test_a_folder_is_no_checkpoint(tmp_path):
    with pytest.raises(everyclass.InputError, match="is a folder"):
        everyclass.fit(blobs.training(), method="erm", checkpoint=tmp_path, resume=True)
