"""A stage as a job asks for it: its task, and the folder and the cluster in which that is done."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from bigseg.io.folder import Folder
from bigseg.runtime.clusters.cluster import Cluster
from bigseg.runtime.gpu.devices import Seating
from bigseg.runtime.plan import Step
from bigseg.runtime.scratch.records import Sections

COMPLETE = "complete"  # This file in a stage's folder spares a later run a look at each of its records.


@dataclass(frozen=True)
class Stage:
    step: Step
    folder: Folder
    task: Callable[[int], Sections]
    seal: Callable[[int], Any] | None
    seating: Seating | None  # on the GPU
    cluster: Cluster
    check: Callable[[], None]  # raises an error if the stage's job must stop
    is_done: bool = False

    @property
    def job(self) -> Folder:
        """The scratch folder, which tells one job's stages from another's."""
        return self.folder.parent

    def as_done(self) -> "Stage":
        """The same stage, for when an earlier run has finished it and only the progress needs to hear of it."""
        return replace(self, is_done=True)
