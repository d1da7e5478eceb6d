"""Python in a process of its own, forked from one that has loaded the slow libraries already.

Most of a short command's time is their loading. The product itself is imported afresh.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

LIBRARIES = [
    "pandas",
    "sklearn.ensemble",
    "lightgbm",
    "torch._dynamo",
    "transformers.modeling_utils",
]
# Elsewhere those do not survive a fork, and each process starts afresh.
CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
if sys.platform == "linux":
    CONTEXT.set_forkserver_preload(LIBRARIES)


def _main(arguments, cwd, variables, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()


class Python:
    """`arguments` are a script's path, or -m and a module, and then their own."""

    def __init__(self, *arguments, cwd, **variables):
        self.arguments, self._folder = list(map(str, arguments)), TemporaryDirectory()
        self._outputs = [Path(self._folder.name) / name for name in ("out", "err")]
        given = self.arguments, cwd, os.environ | variables, self._outputs
        self._process = CONTEXT.Process(target=_main, args=given)
        self._process.start()

    def ended(self):
        self._process.join(300)
        self._process.kill()
        with self._folder:
            said = [path.read_text(encoding="utf-8") for path in self._outputs]
        return subprocess.CompletedProcess(self.arguments, self._process.exitcode, *said)
