from signal import SIGINT, raise_signal

import pytest
import shapes

import everyclass
from everyclass.training.gradient import end_to_end
from everyclass.training.gradient.loop import Loop


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return shapes.tiny_bert(tmp_path_factory.mktemp("bert"))


class SetUp(Exception):
    """Carries the loop out of `fit`, before its first step."""


@pytest.fixture
def loop_of(monkeypatch):
    def stop(loop, *_):
        raise SetUp(loop)

    def set_up(data=None, **knobs):
        knobs = {"encoder": "small", "image_size": 16} | knobs
        with monkeypatch.context() as patch, pytest.raises(SetUp) as stopped:
            patch.setattr(end_to_end, "run_loop", stop)
            everyclass.fit(shapes.images() if data is None else data, **knobs)
        return stopped.value.args[0]

    return set_up


@pytest.fixture
def loops(monkeypatch):
    """Each loop that trains end to end, once it has run."""
    found, run = [], end_to_end.run_loop

    def noting(loop, *rest):
        run(loop, *rest)
        found.append(loop)

    monkeypatch.setattr(end_to_end, "run_loop", noting)
    return found


@pytest.fixture
def broken_and_resumed(tmp_path, monkeypatch):
    """Fits with a Ctrl-C in the given step, and then again with `resume`."""

    def fit(at, data, **knobs):
        step, file = Loop.step, tmp_path / f"{at}.pt"

        def interrupted(loop, number, done):
            step(loop, number, done)
            if number == at:
                raise_signal(SIGINT)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Loop, "step", interrupted)
            everyclass.fit(data, checkpoint=file, **knobs)
        return everyclass.fit(data, checkpoint=file, resume=True, **knobs)

    return fit
