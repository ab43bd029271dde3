"""The folder in which a job's unfinished work waits. Only its owner can read it, since it may hold a copy of the input.

    lease                   see lease.py
    publishing              while the output is being put in its place
    FINGERPRINT/run.json    the format, the block, where the scratch is, and whether the work can be continued
    FINGERPRINT/scratch/    unless it was placed elsewhere, where its file .workspace names this folder
    FINGERPRINT/result/     the output, until it is whole

The fingerprint covers the inputs, the parameters, the format and bigseg's version, so work is never mixed.
"""

import json
import os
from contextlib import suppress
from typing import Any

from bigseg.errors import BigsegError
from bigseg.geometry import Triple, triple
from bigseg.io.folder import UNFINISHED_SUFFIX, Folder
from bigseg.io.image import digest
from bigseg.io.locations import folder_at
from bigseg.kernels.backend.cache import private_folder
from bigseg.log import log
from bigseg.runtime.scratch.lease import Lease
from bigseg.version import __version__

SCRATCH_FORMAT = 2
PUBLISHING, SETTINGS, OWNER = "publishing", "run.json", ".workspace"
_DISCARDED = "discarded.json"  # the settings, while their folder is being removed


def fingerprint(*description: Any) -> str:
    return digest(SCRATCH_FORMAT, __version__, *description)[:20]


def cache_folder() -> Folder:
    """For the workspaces of jobs that have no output to lie beside. A cluster's nodes mostly share the home."""
    from platformdirs import user_cache_path

    with suppress(BigsegError):
        folder = folder_at(user_cache_path("bigseg"))
        folder.make_private()
        if os.access(folder.path, os.W_OK):
            return folder
    return folder_at(private_folder("work"))


def jobs_in(root: Folder) -> dict[Folder, dict[str, Any]]:
    """The folders that bigseg made in a workspace, each with its settings."""
    found = {root / name: settings_of(root / name) for name in root.entries()}
    return {folder: settings for folder, settings in found.items() if settings}


def settings_of(job: Folder) -> dict[str, Any] | None:
    try:
        settings = json.loads(job.read(SETTINGS) or job.read(_DISCARDED) or "")
    except ValueError:
        return None
    return settings if isinstance(settings, dict) and {"format", "block", "scratch"} <= settings.keys() else None


def can_be_continued(job: Folder) -> bool:
    return job.read(_DISCARDED) is None and (settings_of(job) or {}).get("can_continue", True)


def remove_job(job: Folder) -> None:
    """A kill half-way leaves nothing that looks like work to continue, yet all of it is known as bigseg's.

    It needs no room on the disk.
    """
    if settings := settings_of(job):
        if job.read(SETTINGS) is not None:
            (job / SETTINGS).move(job / _DISCARDED)
        if scratch := scratch_elsewhere(job, settings):
            scratch.remove()
        for name in set(job.entries()) - {_DISCARDED}:
            (job / name).remove()
    job.remove()


def scratch_elsewhere(job: Folder, settings: dict[str, Any]) -> Folder | None:
    """The job's folder in the scratch that the user named. A copy of a workspace has no claim to the original's."""
    scratch = folder_at(settings["scratch"])
    return scratch if scratch.name == _scratch_name(job) else None


def _scratch_name(job: Folder) -> str:
    return f"bigseg-{digest(job.path)[:20]}"


class Workspace:
    def __init__(self, root: Folder, fingerprint: str, subject: str) -> None:
        self.root, self.own = root, root / fingerprint
        root.make_private()
        self.lease = Lease(root, subject)

    def begin(
        self, block: Triple, scratch_parent: Folder | None, insist: bool, can_continue: bool = True
    ) -> tuple[Triple, Folder]:
        """The block and the scratch folder: those of the unfinished run, if there is one.

        If the caller `insist`s on another block, or names another scratch, the work starts afresh.
        """
        self.root.make_private()
        scratch = scratch_parent / _scratch_name(self.own) if scratch_parent else self.own / "scratch"
        if (stored := settings_of(self.own)) and can_be_continued(self.own):
            earlier = scratch_elsewhere(self.own, stored) or self.own / "scratch"
            same_block = triple(stored["block"]) == block
            if (same_block or not insist) and (earlier == scratch or not scratch_parent):
                log.info(f"Continuing the unfinished run in {self.root}.")
                self._claim(earlier)
                return triple(stored["block"]), earlier
        self.discard()
        scratch.remove()
        settings = {"format": SCRATCH_FORMAT, "block": block, "scratch": scratch.path, "can_continue": can_continue}
        self.own.write(SETTINGS, json.dumps(settings).encode(), durable=True)
        self._claim(scratch)
        return block, scratch

    def discard(self, everything: bool = False) -> None:
        """Removes this job's work, or that of every job that was ever aimed here."""
        for job in {self.own, *jobs_in(self.root)} if everything else [self.own]:
            remove_job(job)
        for name, stamp in self.root.files() if everything and self.root.is_local else ():
            # A fresh one is that of another run, which is asking for the lease.
            if name.endswith(UNFINISHED_SUFFIX) and stamp.modified < self.lease.since:
                self.root.write(name, None)

    def close(self) -> None:
        self.lease.release()
        self.root.remove_if_empty()

    def _claim(self, scratch: Folder) -> None:
        if not self.root.contains(scratch):
            scratch.make_private()
            scratch.write(OWNER, self.own.path.encode(errors="surrogateescape"))
