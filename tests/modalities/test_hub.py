"""Against a hub of the test's own, on the loopback interface."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_api

from everyclass.errors import InputError
from everyclass.modalities.text import TEXT
from everyclass.modalities.text.augment import RoundTrip

DEFAULT = TEXT.default_encoder


@pytest.fixture
def downloaded(tmp_path):
    """A copy of the hub's cache that holds the default encoder."""
    snapshot, own = TEXT.find(DEFAULT)[1], tmp_path / "hub"
    copy = own / snapshot.parents[1].name
    leave_out = shutil.ignore_patterns("blobs", "*.safetensors")
    shutil.copytree(snapshot.parents[1], copy, ignore=leave_out)
    (copy / "snapshots" / snapshot.name / "model.safetensors").touch()
    return copy / "snapshots" / snapshot.name


@pytest.fixture
def hub(downloaded, monkeypatch):
    """It says that every model is gated, or with `is_silent` never answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            if server.is_silent:
                over.wait(60)
                return
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        def log_message(self, *_):
            pass

    server, over = ThreadingHTTPServer(("127.0.0.1", 0), Handler), threading.Event()
    server.asked, server.is_silent = [], False
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(downloaded.parents[2]))
    yield server
    over.set()
    server.shutdown()


def test_a_downloaded_encoder_is_found_without_asking_the_hub(hub, downloaded):
    hub.is_silent = True
    pin, folder = TEXT.find(DEFAULT)
    assert folder == TEXT.folder_of(pin) == downloaded and pin.revision == downloaded.name
    assert hub.asked == []


def test_one_that_another_program_fetched_is_used_when_the_hub_gives_nothing(hub, downloaded):
    shutil.rmtree(downloaded.parents[1] / "trees")
    assert TEXT.find(DEFAULT)[1] == downloaded
    assert sum(DEFAULT in path for path in hub.asked) == 1


def test_half_a_download_is_not_taken_for_the_encoder(hub, downloaded):
    Path(downloaded, "model.safetensors").unlink()
    with pytest.raises(InputError, match="Cannot download the encoder"):
        TEXT.find(DEFAULT)


@pytest.mark.parametrize("find", [TEXT.find, RoundTrip])
def test_a_gated_model_says_how_to_get_access(hub, find):
    with pytest.raises(InputError, match=r"gated\. Ask for access at \S+/some/one, .* HF_TOKEN"):
        find("some/one")
