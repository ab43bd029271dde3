"""Finds and removes what runs that were killed or given up have left."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from bigseg.errors import BigsegError
from bigseg.io.folder import METADATA_FILES, Folder
from bigseg.io.locations import folder_at
from bigseg.runtime.scratch.lease import Taken, is_held
from bigseg.runtime.scratch.workspace import (
    OWNER,
    PUBLISHING,
    Workspace,
    can_be_continued,
    fingerprint,
    jobs_in,
    remove_job,
    scratch_elsewhere,
    settings_of,
)

KEPT_DAYS = 30
# A name only says where to look. What is removed is known by the notes that bigseg wrote into it.
_LIKELY_NAME = re.compile(r".+\.bigseg|bigseg-[0-9a-f]{20,32}")


@dataclass(frozen=True)
class Leftover:
    """A workspace or, without `is_workspace`, a scratch folder whose workspace has gone."""

    place: Folder
    is_workspace: bool = True

    def size(self) -> int:
        jobs = jobs_in(self.place) if self.is_workspace else {}
        elsewhere = filter(None, (scratch_elsewhere(job, settings) for job, settings in jobs.items()))
        return sum(stamp.size for folder in (self.place, *elsewhere) for _, stamp in folder.files())

    def reason_to_keep(self) -> str | None:
        """As far as can be told without waiting for a run on another node to show itself."""
        if self.place.read(PUBLISHING) is not None:
            return "it may hold the only copy of an output; repeat its command"
        return "a run is using it" if is_held(self.place, on_other_nodes=False) else None

    def remove(self) -> str | None:
        """Returns the reason, if it is kept."""
        if not self.is_workspace:
            self.place.remove()
            return None
        if reason := self.reason_to_keep():
            return reason
        try:
            workspace = Workspace(self.place, fingerprint(), str(self.place))
        except Taken:
            return "a run is using it"
        except BigsegError:
            # The earlier lease has expired, but a full disk has no room for ours.
            for job in jobs_in(self.place):
                remove_job(job)
            self.place.write("lease", None)
            self.place.remove_if_empty()
            return None
        with closing(workspace):
            workspace.discard(everything=True)
        return None


def leftovers_at(place: Folder, depth: int) -> Iterator[Leftover]:
    """`place` itself, or those down to `depth` folders below it."""
    for each in places_at(place, depth, _LIKELY_NAME.fullmatch):
        with suppress(BigsegError):
            if _is_real_folder(each) and (found := _leftover(each)):
                yield found


def places_at(place: Folder, depth: int, is_likely: Callable[[str], object]) -> Iterator[Folder]:
    """The files and folders with a likely name. Images, links and other users' folders are not entered."""
    if is_likely(place.name):
        yield place
        return
    with suppress(BigsegError):
        if depth and not set(names := place.entries()) & set(METADATA_FILES):
            for name in names:
                if is_likely(name) or _is_real_folder(place / name):
                    yield from places_at(place / name, depth - 1, is_likely)


def sweep(parent: Folder) -> None:
    """Removes the workspaces of jobs without an output that nobody can continue, or that nobody has for a month."""
    for name in (name for name in parent.entries() if name.startswith("bigseg-") and _LIKELY_NAME.fullmatch(name)):
        # Another job may remove its own workspace meanwhile.
        with suppress(BigsegError, FileNotFoundError):
            root = parent / name
            jobs = jobs_in(root)
            is_dead_end = not any(map(can_be_continued, jobs))
            if jobs and not is_held(root) and (is_dead_end or _is_forgotten(root)):
                Leftover(root).remove()


def _leftover(place: Folder) -> Leftover | None:
    if jobs_in(place) or place.entries() == ["lease"]:
        return Leftover(place)
    if not (owner := place.read(OWNER)):
        return None
    job = folder_at(owner.decode(errors="surrogateescape"))
    settings = settings_of(job)
    if settings and scratch_elsewhere(job, settings) == place:
        return Leftover(job.parent)
    return Leftover(place, is_workspace=False)


def _is_real_folder(place: Folder) -> bool:
    return not place.is_local or (os.path.isdir(place.path) and not os.path.islink(place.path))


def _is_forgotten(root: Folder) -> bool:
    """A workspace's own time of change is that of its last lease."""
    return root.is_local and time.time() - os.path.getmtime(root.path) > KEPT_DAYS * 24 * 3600
