import os
import runpy
import subprocess
import sys
from pathlib import Path

import torch

RANK = Path(__file__).with_name("rank.py")
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def test_two_processes_train_as_one_would_on_all_their_rows(tmp_path):
    store, environment = (
        (tmp_path / "store").as_uri(),
        os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK},
    )
    processes = [
        subprocess.Popen([sys.executable, RANK, rank, store, tmp_path / rank], env=environment)
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    alone = runpy.run_path(str(RANK))["train"](0, 1)
    assert first.pop("kept") == 0 < second.pop("kept") == alone.pop("kept")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone)
