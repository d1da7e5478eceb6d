"""Which libraries a fit loads, and what it says when one of them cannot be loaded."""

import os
import subprocess
import sys

import blobs
import numpy as np
import pytest
import torch

from everyclass.csst import losses
from everyclass.csst.gain import condition
from everyclass.csst.mask import mask_distance
from everyclass.training.ensemble import pseudo_label

FIT = ("fit", "data.csv", "--out", "model")


@pytest.fixture(autouse=True)
def data(tmp_path):
    blobs.training(labeled=(30, 15, 10), unlabeled=(60, 30, 20)).to_csv(
        tmp_path / "data.csv", index=False
    )


def test_a_default_table_fit_imports_no_torch(tmp_path):
    """On macOS, LightGBM and torch in one process can crash it."""
    line = [sys.executable, "-X", "importtime", "-m", "everyclass", *FIT]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "self-trained" in (tmp_path / "model/model.json").read_text()
    assert "lightgbm" in imported
    assert "torch" not in imported


def test_a_missing_openmp_runtime_is_named_with_its_remedy(tmp_path, run):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/lightgbm.py").write_text("import ctypes; ctypes.CDLL('libomp-absent.so')")
    path = os.pathsep.join([str(tmp_path / "broken"), *sys.path])
    done = run(*FIT, env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 2
    assert "libomp-absent.so" in done.stderr
    assert "brew install libomp" in done.stderr
    assert "disk" not in done.stderr
    assert run(*FIT, "--learner", "forest", env=os.environ | {"PYTHONPATH": path}).returncode == 0


def test_the_mask_in_numpy_keeps_what_the_networks_mask_keeps():
    rng, mix = np.random.default_rng(0), np.full(3, 1 / 3)
    probabilities, gain = rng.dirichlet(np.ones(3), 300), (np.eye(3) + rng.random((3, 3)) / 4)[None]
    taught = pseudo_label(probabilities, gain, np.zeros(300, int), mix, "kl", 0.1, rng)
    gain = condition(gain, mix)[0]
    scores = torch.from_numpy(np.log(probabilities @ gain))
    targets = losses.pseudo_labels(scores)
    kept = mask_distance("kl", scores.log_softmax(-1), targets, torch.tensor(gain), torch) <= 0.1
    assert 20 < len(taught.rows) < 180
    assert sorted(taught.rows) == np.flatnonzero(kept).tolist()
