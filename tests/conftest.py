import os
import subprocess
import sys

# Tests run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import blobs
import pytest
from hypothesis import settings

import everyclass

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def blob_model():
    """All defaults, on the three blobs."""
    return everyclass.fit(blobs.training())


@pytest.fixture
def run(tmp_path):
    """The real command, in a process of its own, in the test's folder."""

    def command(*arguments, **options):
        line = [sys.executable, "-m", "everyclass", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, **options)

    return command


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
