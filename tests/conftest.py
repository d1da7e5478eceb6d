import os
import signal
import subprocess
import sys

# Tests run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import blobs
import forked
import pytest
from hypothesis import settings

import everyclass

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def blob_model():
    """All defaults, on the three blobs."""
    return everyclass.fit(blobs.training())


@pytest.fixture
def run(tmp_path):
    """The real command, in a process of its own, in the test's folder. With any of the options
    of `subprocess.run`, it starts from nothing.
    """

    def command(*arguments, **options):
        if not options:
            return forked.Python("-m", "everyclass", *arguments, cwd=tmp_path).ended()
        line = [sys.executable, "-m", "everyclass", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, **options)

    return command


@pytest.fixture
def no_trade_off(monkeypatch):
    """It takes most of the time of a small fit that has a requirement."""
    for module in ("training.fit", "training.scores", "training.retuning"):
        monkeypatch.setattr(f"everyclass.{module}.trade_off", lambda chooser: [])


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache, and leaves the user's alone."""
    folder = tmp_path_factory.mktemp("own") / "cache"
    monkeypatch.setenv("EVERYCLASS_CACHE", str(folder))
    return folder


@pytest.fixture
def write(tmp_path):
    """Save text or bytes as a file, exactly as given."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
