"""A bar on a terminal; in a batch job's output file, a line now and then."""

import logging
import sys
import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from bigseg.log import log

_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, stage: str, tasks: int, voxels: int, unit: str = "tasks") -> None:
        self.stage, self.tasks, self.voxels, self.unit = stage, tasks, voxels, unit
        self.computed = self.reused = 0
        self.started = self.last_line = time.monotonic()
        self.bar = None
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            from rich import console, progress

            columns = f"{stage:<12}", progress.BarColumn(), "{task.description}"
            self.bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
            self.bar_id = self.bar.add_task("", total=tasks)

    def __enter__(self) -> Self:
        if self.bar:
            self.bar.start()
        return self

    def advance(self, computed: int, reused: int) -> None:
        self.computed += computed
        self.reused += reused
        if self.bar:
            self.bar.update(self.bar_id, completed=self.computed + self.reused, description=self._status())
        elif time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            log.info(f"{self.stage:<12} {self._status()}")

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        if self.bar:
            self.bar.stop()
        if kind is None:
            log.info(f"{self.stage:<12} {self._status()}")

    def _status(self) -> str:
        seconds, left = time.monotonic() - self.started, self.tasks - self.computed - self.reused
        parts = [
            f"{self.tasks - left}/{self.tasks} {self.unit}" + (f" ({self.reused} done before)" if self.reused else "")
        ]
        if self.computed and self.voxels:
            parts.append(f"{self.voxels * self.computed / self.tasks / seconds / 1e6:,.1f} Mvoxel/s")
        if not left:
            parts.append(f"{seconds:.1f} s")
        elif self.computed:
            parts.append(f"{timedelta(seconds=round(left * seconds / self.computed))} left")
        return ", ".join(parts)
