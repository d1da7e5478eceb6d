import blobs

import everyclass
from everyclass.training.gradient.checkpoints import Checkpoints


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
