"""Saves that meet other saves, loads, kills and damage."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import blobs
import pytest

import everyclass
from everyclass.model import folder
from everyclass.report import page

FILES = ["model.json", "report.html", "weights"]
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two folders, whose models differ in their classes."""
    path = tmp_path_factory.mktemp("models")
    for name in ("old", "new"):
        rows = blobs.training(unlabeled=(0, 0, 0), classes=(name, f"{name}er", f"{name}est"))
        everyclass.fit(rows, learner="linear", seed=len(name) + ord(name[0])).save(path / name)
    return path


@pytest.fixture
def target(models, tmp_path):
    return shutil.copytree(models / "old", tmp_path / "target")


def names(path):
    return sorted(re.sub(r"-\w{16}\.safetensors", "", entry.name) for entry in path.iterdir())


def test_every_load_beside_two_savers_gets_a_whole_model(models, target):
    script = (
        "import sys; from everyclass.model import folder; from pathlib import Path\n"
        "parts = folder.read_folder(sys.argv[1])\n"
        "page = Path(sys.argv[1], 'report.html').read_bytes()\n"
        "print(flush=True); sys.stdin.read()\n"
        "for _ in range(15): folder.write_folder(sys.argv[2], *parts, page)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    savers = [
        subprocess.Popen([sys.executable, "-c", script, models / name, target], **pipes)
        for name in ("old", "new")
    ]
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        saver.stdin.close()
    seen = set()
    while any(saver.poll() is None for saver in savers):
        seen.add(everyclass.load(target).classes[0])
    assert [saver.returncode for saver in savers] == [0, 0]
    assert "new" in seen and names(target) == FILES


def test_a_load_starts_again_when_a_save_overtakes_it(models, target, monkeypatch):
    new, read = everyclass.load(models / "new"), folder._read

    def overtaken(file, most):
        if file.suffix == ".safetensors":
            monkeypatch.setattr(folder, "_read", read)
            new.save(target, overwrite=True)
        return read(file, most)

    monkeypatch.setattr(folder, "_read", overtaken)
    assert everyclass.load(target).classes == new.classes


def test_a_kill_at_any_rename_leaves_a_whole_model_and_no_report_of_another(
    models, target, monkeypatch
):
    """A copy of the folder before each rename is what a kill there would leave."""
    new, left, replace = everyclass.load(models / "new"), [], os.replace

    def watched(*paths):
        left.append(shutil.copytree(target, target.with_name(f"killed-{len(left)}")))
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched)
        new.save(target, overwrite=True)
    found = []
    for path in left:
        found.append(name := everyclass.load(path).classes[0])
        report = path / page.FILE_NAME
        assert not report.exists() or f"{name}est" in report.read_text()
        new.save(path, overwrite=True)
        assert names(path) == FILES and everyclass.load(path).classes == new.classes
    assert found == ["old", "old", "new"]


def test_a_save_that_an_earlier_release_left_half_done_is_loaded(models, tmp_path):
    target = shutil.copytree(STORED / "format-1", tmp_path / "target")
    shutil.copy(STORED / "format-2/model.json", target / ".model.pending.json")
    assert everyclass.load(target).report["objective"]["name"] == "min-subgroup-recall"
    shutil.copy(STORED / "format-2/weights.safetensors", target)
    assert everyclass.load(target).report["objective"]["name"] == "min-recall"
    everyclass.load(models / "new").save(target, overwrite=True)
    assert names(target) == sorted([*FILES, "predictions.csv", "rows.csv"])


def test_a_private_model_stays_private(models, target):
    for file in target.iterdir():
        file.chmod(0o600)
    everyclass.load(models / "new").save(target, overwrite=True)
    assert [file.stat().st_mode & 0o777 for file in target.iterdir()] == [0o600] * 3


def test_sigterm_during_a_save_leaves_the_earlier_model_and_nothing_else(models, target):
    script = (
        "import os, signal, sys, everyclass\n"
        "model, syncs = everyclass.load(sys.argv[1]), iter([0, signal.SIGTERM])\n"
        "os.fsync = lambda _: os.kill(os.getpid(), next(syncs))\n"  # once the weights are written
        "model.save(sys.argv[2], overwrite=True)"
    )
    ended = subprocess.run([sys.executable, "-c", script, models / "new", target])
    assert ended.returncode == -signal.SIGTERM and names(target) == FILES
    assert everyclass.load(target).classes[0] == "old"


def test_a_load_writes_nothing(target):
    os.utime(target, ns=(0, 0))
    target.chmod(0o555)
    everyclass.load(target)
    target.chmod(0o755)
    assert target.stat().st_mtime_ns == 0


def test_of_two_saves_to_a_new_folder_the_later_is_refused(models, tmp_path, monkeypatch):
    old, new = (everyclass.load(models / name) for name in ("old", "new"))
    as_page = page.as_page

    def slow(record):
        monkeypatch.setattr(page, "as_page", as_page)
        old.save(tmp_path / "both")
        return as_page(record)

    monkeypatch.setattr(page, "as_page", slow)
    with pytest.raises(everyclass.InputError, match="already holds a model"):
        new.save(tmp_path / "both")
    assert everyclass.load(tmp_path / "both").classes == old.classes


def test_a_fit_is_refused_at_once_while_another_runs_there(run, tmp_path):
    with folder.claimed(tmp_path / "runs" / "model"):
        refused = run("fit", "data.csv", "--out", "runs/model")
    assert refused.returncode == 2 and "Another run is writing" in refused.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "damage",
    [
        {"model.json": b""},
        {"model.json": b"{}"},
        {"model.json": None},
        {"model.json": b'{\n "format": "everyclass", "for', "weights-*": None},
        {"model.json": bytes(99), "weights-*": b""},
    ],
    ids=str,
)
def test_overwrite_replaces_a_damaged_model(models, target, damage):
    for name, content in damage.items():
        (file,) = target.glob(name)
        file.unlink() if content is None else file.write_bytes(content)
    everyclass.load(models / "new").save(target, overwrite=True)
    assert everyclass.load(target).classes[0] == "new" and names(target) == FILES
