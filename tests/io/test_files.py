import errno
import itertools
import os
import stat
import subprocess
import sys
from contextlib import nullcontext

import pytest

from everyclass.errors import InputError
from everyclass.io import files
from everyclass.io.files import check_output, replacing_file


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("earlier")
    return path


def test_the_file_is_replaced_only_at_the_end_and_keeps_its_mode(earlier):
    earlier.chmod(0o640)
    with replacing_file(earlier) as temporary:
        temporary.write_text("later")
        assert earlier.read_text() == "earlier"
    assert [path.read_text() for path in earlier.parent.iterdir()] == ["later"]
    assert stat.S_IMODE(earlier.stat().st_mode) == 0o640


def test_a_new_file_gets_its_folder_and_the_usual_mode(earlier):
    path = earlier.parent / "new" / "weights"
    with replacing_file(path) as temporary:
        temporary.chmod(0o600)
    assert path.stat().st_mode == earlier.stat().st_mode


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_fault_leaves_the_earlier_file_and_nothing_else(earlier, fault, raised):
    with pytest.raises(raised), replacing_file(earlier) as temporary:
        temporary.write_text("half")
        raise fault
    assert [path.read_text() for path in earlier.parent.iterdir()] == ["earlier"]


def test_sudden_death_leaves_the_earlier_file(earlier):
    code = (
        "import os, sys; from everyclass.io.files import replacing_file\n"
        "with replacing_file(sys.argv[1]) as path: path.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, earlier]).returncode == 9
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize(("refusals", "content"), [(2, "later"), (3, "earlier")])
def test_a_rename_waits_a_while_for_a_program_that_has_the_file_open(
    earlier, monkeypatch, refusals, content
):
    turns, replace = itertools.count(), os.replace

    def as_on_windows(*paths):
        if next(turns) < refusals:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(files, "_SECONDS_BEFORE_RETRIES", (0, 0))
    ending = pytest.raises(InputError, match="has it open") if refusals > 2 else nullcontext()
    with ending, replacing_file(earlier) as temporary:
        temporary.write_text("later")
    assert [path.read_text() for path in earlier.parent.iterdir()] == [content]


def test_a_link_is_written_through(earlier):
    link = earlier.with_name("link.csv")
    link.symlink_to(earlier)
    with replacing_file(link) as temporary:
        temporary.write_text("later")
    assert link.is_symlink()
    assert earlier.read_text() == "later"


def test_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with replacing_file(tmp_path / "pipe") as path:
        assert path == tmp_path / "pipe"
    assert path.is_fifo()


def test_an_input_is_refused_under_any_name(earlier):
    soft, hard = earlier.with_name("soft"), earlier.with_name("hard")
    soft.symlink_to(earlier)
    hard.hardlink_to(earlier)
    for output in (earlier, soft, hard):
        with pytest.raises(InputError, match="would overwrite the input"):
            check_output(output, [None, "-", object(), str(earlier)])


def test_a_file_of_an_input_folder_is_refused(earlier):
    check_output(earlier.with_name("fresh.csv"), [earlier.parent])
    with pytest.raises(InputError, match="would overwrite the input"):
        check_output(earlier, [earlier.parent])


def test_folders_and_impossible_paths_are_refused(earlier):
    with pytest.raises(InputError, match="is a folder"):
        check_output(earlier.parent, [])
    with pytest.raises(InputError, match="is not a folder"):
        check_output(earlier / "below" / "out.csv", [])
