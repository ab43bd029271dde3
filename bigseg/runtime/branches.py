"""Runs calls side by side, so that the time points, channels or files of a job are tasks of the same stages.

Each call is a *branch*: plain code that runs until it needs a stage done. Once all branches wait, their stages are
done together, and each goes on. Branches are greenlets of the caller's thread, so only one of them runs at a time.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from itertools import islice
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from bigseg.runtime.dispatch import dispatch
from bigseg.runtime.stage import Stage

T = TypeVar("T")
MOST_BRANCHES = 2048  # at a time, those within branches included


class _Branch(greenlet):
    def __init__(self, call: Callable[[], Any], room: int) -> None:
        super().__init__()
        self.gr_context = copy_context()
        self.call, self.room = call, room
        self.stages: list[Stage] = []
        self.result: Any = None

    def run(self, *_: Any) -> None:
        self.result = self.call()


def side_by_side(calls: Sequence[Callable[[], T]], window: int = MOST_BRANCHES) -> list[T]:
    """Returns the result of each call. At most `window` of them are under way at a time.

    The error of a task is raised in the call that it belongs to. An error that leaves a call ends the others.
    """
    if len(calls) == 1:
        return [calls[0]()]
    room = current.room if isinstance(current := getcurrent(), _Branch) else MOST_BRANCHES
    window = max(1, min(window, room, len(calls)))
    branches = [_Branch(call, room // window) for call in calls]
    unstarted, waiting = deque(branches), list[_Branch]()
    try:
        while unstarted or waiting:
            while unstarted and len(waiting) < window:
                (branch := unstarted.popleft()).switch()
                waiting += [] if branch.dead else [branch]
            errors = iter(complete([stage for branch in waiting for stage in branch.stages]))
            for branch in waiting:
                branch.switch(list(islice(errors, len(branch.stages))))
            waiting = [branch for branch in waiting if not branch.dead]
    finally:
        for branch in filter(None, branches):  # Those that have started and not ended get to clean up.
            branch.throw()
    return [branch.result for branch in branches]


def complete(stages: list[Stage]) -> list[BaseException | None]:
    """Gets the stages done, together with those of all other branches. Returns the error of each, if it has one."""
    if not stages:
        return []
    if not isinstance(branch := getcurrent(), _Branch):
        return dispatch(stages)
    branch.stages = stages
    assert branch.parent is not None
    return branch.parent.switch()
