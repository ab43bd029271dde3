"""Counts what a call has done, and tells its callback and its display."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from bigseg.log import listener
from bigseg.runtime import callbacks
from bigseg.runtime.callbacks import Callback, CallbackLike, Cancelled, Message, ProgressFunction, Start
from bigseg.runtime.display import Display

_LEEWAY = 1.1  # by which the stages may exceed the plan before the bar steps back


class Reporter:
    """Each call has one. The caller's own callback takes the place of the progress bar."""

    def __init__(self, callback: CallbackLike | None, verbose: bool) -> None:
        self.callback = callback
        self.display = Display(shows_progress=callback is None, shows_stages=verbose)
        self.operation = ""
        self.done_seconds = 0.0  # All seconds here are the plans' estimates.
        self.counted: Progress | None = None  # the steps of a training or the trials of a search, if they are under way
        self._expected_seconds = self._started_seconds = 0.0
        self._jobs = 0
        self._callbacks: list[Callback] = [self.display]
        if callback is not None:
            self._callbacks.append(callback if isinstance(callback, Callback) else ProgressFunction(callback))

    @property
    def fraction(self) -> float:
        if self.counted:
            return min(1, self.counted.done / max(self.counted.tasks, 1))
        planned = max(self._expected_seconds, self._started_seconds)
        return min(1, self.done_seconds / planned) if planned else 0

    def expect(self, seconds: float) -> None:
        self._expected_seconds = max(self._expected_seconds, self._started_seconds + seconds)

    def make_room_for(self, seconds: float) -> None:
        """A plan assumes usual data, and a stage may prove far longer: small nuclei are enlarged, for instance."""
        if self.done_seconds + seconds > _LEEWAY * max(self._expected_seconds, self._started_seconds):
            self._started_seconds += seconds
            self._expected_seconds += seconds if self._expected_seconds else 0

    @contextmanager
    def job(self, event: Start) -> Iterator[None]:
        """Jobs that were expected together, or that run side by side, count as one."""
        if not (self._jobs or self._expected_seconds):
            self._started_seconds = self.done_seconds = 0
        self._started_seconds += event.plan.seconds
        self.operation = event.operation
        self._jobs += 1
        try:
            for callback in self._callbacks:
                callback.on_start(event)
            yield
        finally:
            self._jobs -= 1

    def check(self) -> None:
        if any(callback.is_cancelled for callback in self._callbacks):
            raise Cancelled("The call was cancelled.")

    def progress(self, event: callbacks.Progress) -> None:
        for callback in self._callbacks:
            callback.on_progress(event)
        self.check()

    def stage_end(self, event: callbacks.Progress) -> None:
        for callback in self._callbacks:
            callback.on_stage_end(event)

    def message(self, record: logging.LogRecord) -> None:
        event = Message(record.getMessage(), is_warning=record.levelno >= logging.WARNING)
        for callback in self._callbacks:
            callback.on_message(event)


_current = ContextVar[Reporter | None]("reporter", default=None)


@contextmanager
def reporting(callback: CallbackLike | None, verbose: bool) -> Iterator[Reporter]:
    """Within it, progress and messages go to one call's callback. A call within a call joins the outer one."""
    reporter = _current.get()
    if reporter and (callback is None or callback is reporter.callback):
        yield reporter
        return
    reporter = Reporter(callback, verbose)
    reporter_token, listener_token = _current.set(reporter), listener.set(reporter.message)
    try:
        with closing(reporter.display):
            yield reporter
    finally:
        _current.reset(reporter_token)
        listener.reset(listener_token)


class Progress:
    """Counts the tasks of a stage. `advance` raises `Cancelled` if the caller has asked for that.

    As a context manager it counts work that no plan foresees, such as the steps of a training, and leads the bar.
    """

    def __init__(self, stage: str, tasks: int, voxels: int, unit: str = "tasks", seconds: float = 0) -> None:
        self.stage, self.tasks, self.voxels, self.unit = stage, tasks, voxels, unit
        self.done = self.reused = 0
        self._started = time.monotonic()
        self._reporter = _current.get() or Reporter(None, verbose=False)
        self._reporter.make_room_for(seconds)

    def advance(self, computed: int, reused: int, planned_seconds: float = 0) -> None:
        self.done += computed + reused
        self.reused += reused
        self._reporter.done_seconds += planned_seconds
        self._reporter.progress(self._event())

    def end(self) -> None:
        self._reporter.stage_end(self._event())

    def __enter__(self) -> Self:
        self._outer, self._reporter.counted = self._reporter.counted, self
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        if kind is None:
            self.end()
        self._reporter.counted = self._outer

    def _event(self) -> callbacks.Progress:
        return callbacks.Progress(
            operation=self._reporter.operation,
            fraction=self._reporter.fraction,
            stage=self.stage,
            done=self.done,
            total=self.tasks,
            reused=self.reused,
            unit=self.unit,
            voxels=self.voxels,
            seconds=time.monotonic() - self._started,
        )
