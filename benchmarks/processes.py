"""Time and peak memory of a Python process, from start to exit."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def measure(*arguments):
    started = time.monotonic()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(errors.decode())
    return Usage(time.monotonic() - started, usage.ru_maxrss / 1024)
