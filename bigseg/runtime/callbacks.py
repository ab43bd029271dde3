"""The public way to follow a call, and to cancel it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bigseg.runtime.plan import Plan


class Cancelled(Exception):
    """A call was cancelled through its `Callback`. If it has an output, repeating the call continues its work.

    Examples
    --------
    >>> callback = bigseg.Callback()
    >>> callback.cancel()
    >>> try:
    ...     bigseg.segment("nuclei.tif", bigseg.Threshold(), callback=callback)
    ... except bigseg.Cancelled:
    ...     print("cancelled")
    cancelled
    """


@dataclass(frozen=True)
class Start:
    """A job begins. A call may run several, such as one for each file.

    Attributes
    ----------
    operation : str
        What the job does, such as "segment cells".
    plan : Plan
        Its blocks, stages, workers and device.
    dashboard : str or None
        The address of Dask's dashboard, or None for a short job, which runs on threads.

    Examples
    --------
    >>> class Announcer(bigseg.Callback):
    ...     def on_start(self, event):
    ...         print(event.operation, event.dashboard)
    >>> labels = bigseg.segment("nuclei.tif", bigseg.Threshold(), callback=Announcer())  # doctest: +SKIP
    segment threshold None
    """

    operation: str
    plan: "Plan"
    dashboard: str | None


@dataclass(frozen=True)
class Progress:
    """How far a stage, and the job around it, have come.

    Attributes
    ----------
    operation : str
        What the job does, such as "segment cells".
    fraction : float
        The estimated share of the whole job that is done, from 0 to 1. This is the number for a progress bar.
        It steps back if a stage proves much longer than planned.
    stage : str
        The name of the stage, such as "flood".
    done, total : int
        How many of the stage's tasks are done, and how many it has.
    reused : int
        How many of those that are done were found finished, from a run that was interrupted.
    unit : str
        What is counted. It is "tasks", except in training ("steps") and tuning ("settings").
    voxels : int
        How many voxels the whole stage works through, or 0 if it works on none.
    seconds : float
        The time since the stage began.

    Examples
    --------
    >>> events = []
    >>> labels = bigseg.segment("nuclei.tif", bigseg.Threshold(), callback=events.append)
    >>> events[-1].stage
    'write'
    """

    operation: str
    fraction: float
    stage: str
    done: int
    total: int
    reused: int
    unit: str
    voxels: int
    seconds: float


@dataclass(frozen=True)
class Message:
    """A sentence on what bigseg chose, found or warns of. It is also written to standard error.

    Attributes
    ----------
    text : str
        The sentence.
    is_warning : bool
        Whether the result may not be what the user expects.

    Examples
    --------
    >>> class Reader(bigseg.Callback):
    ...     def on_message(self, event):
    ...         print(event.text)
    >>> labels = bigseg.segment("nuclei.tif", bigseg.Threshold(level=128), callback=Reader())  # doctest: +SKIP
    Found 8 object(s).
    """

    text: str
    is_warning: bool


class Callback:
    """Follows a call, and can cancel it. Pass it as `callback=` to any function that runs a job.

    Override the methods that you need. They are called in the thread that made the call, and no new task starts
    while one of them runs. An exception in one ends the call.

    Examples
    --------
    >>> class Printer(bigseg.Callback):
    ...     def on_progress(self, event):
    ...         print(f"{event.fraction:.0%} {event.stage}")
    >>> labels = bigseg.segment("membranes.tif", bigseg.Cells(), callback=Printer())  # doctest: +SKIP
    """

    is_cancelled = False

    def on_start(self, event: Start) -> None:
        """Called when a job has been planned, and its workers are there or on their way."""

    def on_progress(self, event: Progress) -> None:
        """Called when a stage begins, when tasks have finished, and a few times a second while none does."""

    def on_stage_end(self, event: Progress) -> None:
        """Called when all the tasks of a stage are done."""

    def on_message(self, event: Message) -> None:
        """Called for each message that the logger "bigseg" lets through."""

    def cancel(self) -> None:
        """Makes the call raise `Cancelled`, once its running tasks have ended. Any thread may call this."""
        self.is_cancelled = True


CallbackLike = Callback | Callable[[Progress], object]


class ProgressFunction(Callback):
    """A plain function that was given as the callback."""

    def __init__(self, function: Callable[[Progress], object]) -> None:
        self.function = function

    def on_progress(self, event: Progress) -> None:
        self.function(event)
