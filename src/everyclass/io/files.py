"""Writing files so that a failure never damages what was there before."""

from __future__ import annotations

import atexit
import os
import secrets
import signal
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from everyclass.errors import InputError

# On Windows a rename fails while a virus scanner, an indexer or a reader has either file open.
_SECONDS_BEFORE_RETRIES = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)
_terminated = threading.Event()


def last_name(path_or_name: str | os.PathLike[str]) -> str:
    """What a model, which may be shared, keeps of a path. Any other name stays whole."""
    path = os.path.expanduser(path_or_name)  # noqa: PTH111 (unlike Path's, these raise nothing)
    is_path = Path(path).is_absolute() or os.path.exists(path)  # noqa: PTH110
    return Path(path).absolute().name if is_path else os.fspath(path_or_name)


@contextmanager
def replacing_file(path: str | os.PathLike[str], sources: Iterable[object] = ()) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block succeeds.

    A file that is replaced hands on its mode. A new one is as private as the files among
    `sources`, whose rows it holds.
    """
    with writing(path), exiting_on_sigterm():
        if _is_stream(Path(path)):
            yield Path(path)
            return
        target = Path(os.path.realpath(path))  # write through a link, not over it
        target.parent.mkdir(parents=True, exist_ok=True)
        # The suffix stays last because some writers choose their format by it.
        temporary = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(4)}{target.suffix}")
        kept_mode = _mode(target) if target.is_file() else None
        try:
            temporary.touch(_private_as([target, *sources]), exist_ok=False)
            mode = _mode(temporary) if kept_mode is None else kept_mode
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.chmod(mode)  # some writers set one of their own
            _rename(temporary, target)
        finally:
            with suppress(OSError):
                temporary.unlink()


def _mode(file: Path) -> int:
    return stat.S_IMODE(file.stat().st_mode)


def _private_as(sources: Iterable[object]) -> int:
    """The mode that shuts out whoever may not read one of the sources that are paths."""
    mode = 0o666
    for source in sources:
        if isinstance(source, str | os.PathLike):
            with suppress(OSError):
                readers = _mode(Path(source).expanduser()) & 0o044
                mode &= 0o600 | readers | readers >> 1
    return mode


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python at once, and no `finally` removes a temporary file."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _unwind(number: int, frame: object) -> None:
    _terminated.set()
    raise SystemExit(128 + number)


@atexit.register  # early, so that it runs after the libraries have removed their temporary files
def _end_by_sigterm() -> None:
    if _terminated.is_set():
        signal.raise_signal(signal.SIGTERM)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the ways in which a write can fail into the product's own error."""
    try:
        yield
    except BrokenPipeError:
        raise  # no fault of the file's
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file there is unchanged. "
            "Check the free space and the permissions, close any program that has it open, or "
            "write somewhere else."
        ) from error


def _rename(source: Path, target: Path) -> None:
    """In one step that lasts through a power cut."""
    for seconds in (*_SECONDS_BEFORE_RETRIES, None):
        try:
            source.replace(target)
            break
        except PermissionError:
            if seconds is None:
                raise
            time.sleep(seconds)
    _sync_folder(target.parent)


@contextmanager
def locked(file: Path, refusal: str, seconds: float) -> Iterator[None]:
    """One process at a time; another waits for `seconds`, and is then told `refusal`.

    The lock file goes at the end, and so do the folders made for it that stay empty.
    """
    from filelock import FileLock, Timeout

    lock, made = FileLock(file), [folder for folder in file.parents if not folder.exists()]
    with writing(file.parent):
        try:
            lock.acquire(seconds, poll_interval=0.01)
        except Timeout:
            raise InputError(refusal) from None
    try:
        with exiting_on_sigterm():
            yield
    finally:
        with suppress(OSError):  # on Windows it is open, and the release removes it
            file.unlink()  # while held, so that filelock sends a waiter on to a new file
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def check_output(path: str | os.PathLike[str], inputs: Iterable[object]) -> None:
    """Refuse an output that is a folder, cannot be written, or is one of `inputs`.

    Inputs that are not paths, such as frames and None, are passed over.
    """
    target = Path(path)
    try:
        if target.is_dir():
            raise InputError(f"The output {path} is a folder. Give the name of a file.")
        if _is_stream(target):
            return
        for source in inputs:
            if isinstance(source, str | os.PathLike) and _overwrites(target, Path(source)):
                raise InputError(
                    f"The output {path} would overwrite the input {source}. Choose another name."
                )
        folder = next(p for p in Path(os.path.realpath(target)).parents if p.exists())
        if not folder.is_dir():
            raise InputError(f"Cannot write {path}: {folder} is not a folder. Choose another path.")
        protected = target.exists() and not os.access(target, os.W_OK)
        if protected or not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write {path}: permission denied. Choose another path.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _overwrites(target: Path, source: Path) -> bool:
    if not (target.exists() and source.exists()):
        return False
    # A file inside an input folder, such as a model or a Parquet data set, is an input too.
    return target.samefile(source) or source.resolve() in target.resolve().parents


def _is_stream(path: Path) -> bool:
    """Pipes and devices, such as /dev/null, must be written to and never replaced."""
    return path.is_fifo() or path.is_char_device()


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network drives cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
