"""Keeps a quick model up with the labels, while the rows are embedded in a thread."""

from __future__ import annotations

import atexit
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from everyclass.data.descriptions import Descriptions, require_texts
from everyclass.data.labels import in_order
from everyclass.errors import InputError, root_cause
from everyclass.goals.goal import state_goal
from everyclass.placement import on_device
from everyclass.project.answers import Answers
from everyclass.project.quick import Examples, Quick, examples_of_classes
from everyclass.project.rows import Rows
from everyclass.project.space import Embedder, Space

log = logging.getLogger("everyclass")
_MOST_AHEAD = 2000  # labeled rows that are embedded before their turn


class Job:
    """Work in a thread. It is asked to stop, and waited for, when the program ends: a thread that
    is cut off inside a native library takes the process down with it.
    """

    def __init__(self, work: Callable[[threading.Event], None]) -> None:
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        atexit.register(self.stop)
        self._thread.start()

    def _run(self, work: Callable[[threading.Event], None]) -> None:
        try:
            work(self._stop)
        finally:
            atexit.unregister(self.stop)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def wait(self) -> None:
        self._thread.join()

    def cancel(self) -> None:
        self._stop.set()

    def stop(self) -> None:
        self.cancel()
        self.wait()


class Loop:
    """For one reading of the data. `problem` says why the quick model does not serve the goal."""

    def __init__(self, rows: Rows, encoding: threading.RLock) -> None:
        self.rows, self._encoding, self._refitting = rows, encoding, threading.RLock()
        self.share_embedded, self.problem = 0.0, ""
        self.quick: Quick | None = None
        self.picks = np.zeros(0, np.int64)
        self._published: Space | None = None
        self._extended: tuple[Space, Space] | None = None
        self._examples: tuple[object, Examples] | None = None
        self._error: Exception | None = None
        self.embedding = Job(self._embed)

    def _embed(self, stop: threading.Event) -> None:
        try:
            with on_device(self.rows.config.settings.device):
                self._embedder = Embedder(self.rows, self._encoding)
                for self.share_embedded, space in self._embedder.steps():  # noqa: B020
                    self._published = space or self._published
                    if stop.is_set():
                        return
        except Exception as error:  # it is raised again in the thread that needs the rows
            self._error = error

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """For work that nobody waits for. Random rows can be labeled whatever fails."""
        try:
            yield
        except Exception as error:
            problem = str(error) if isinstance(error, InputError) else root_cause(error)
            if problem != self.problem:
                log.warning(problem)
            self.problem = problem

    def space(self, positions: np.ndarray) -> Space | None:
        """The rows that are embedded so far, and these too."""
        if self._error is not None:
            raise self._error
        with self._refitting, on_device(self.rows.config.settings.device):
            if (published := self._published) is None:
                return None
            base, space = self._extended or (published, published)
            space = self._embedder.including(space if base is published else published, positions)
            self._extended = published, space
            return space

    def refit(self, answers: Answers, descriptions: Descriptions, n_picks: int) -> Quick | None:
        """None until rows are embedded, and two classes have a label or a description."""
        with self._refitting:
            classes = in_order({*answers.class_sizes, *dict(descriptions)})
            latest = answers.labeled[np.argsort(-answers.entry[answers.labeled])[:_MOST_AHEAD]]
            if (space := self.space(latest)) is None or len(classes) < 2:
                self.quick, self.picks = None, self.picks[:0]
                return None
            quick = self.quick
            is_current = quick is not None and quick.answers is answers and quick.space is space
            if quick is None or not is_current:
                quick = self._fit(answers, space, classes, descriptions)
            if not is_current or len(self.picks) < n_picks:
                self.picks = quick.picks(n_picks)
            self.quick = quick
            return quick

    def _fit(
        self, answers: Answers, space: Space, classes: tuple[str, ...], descriptions: Descriptions
    ) -> Quick:
        plan = replace(space.plan, classes=classes, descriptions=descriptions)
        require_texts(plan, is_end_to_end=False)
        # Whether the names of the classes help is asked again whenever the labels have doubled.
        key = classes, space.projection, len(answers.labeled).bit_length()
        if self._examples is None or self._examples[0] != key:
            encoding = self._encoding if any(plan.embedded) else nullcontext()
            with encoding, on_device(self.rows.config.settings.device):
                self._examples = key, examples_of_classes(plan, space, answers)
        request, sizes = self.rows.config.goal, np.array([answers.class_sizes[n] for n in classes])
        try:
            goal, mix, self.problem = request.goal(plan, sizes), request.mix(plan, sizes + 0.5), ""
        except InputError as error:  # it may name a class that has yet to be found
            goal, mix = state_goal(None, classes, sizes), None
            self.problem = "" if answers.unfound else str(error)
        return Quick.fit(answers, space, goal, mix, self._examples[1])
