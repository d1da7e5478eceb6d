import pytest


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Each test starts with an empty cache, and leaves the user's alone."""
    monkeypatch.setenv("EVERYCLASS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
