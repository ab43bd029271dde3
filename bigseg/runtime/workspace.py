"""The folder in which a job's unfinished work waits.

    lease                   see lease.py
    FINGERPRINT/run.json    the format, the block and where the scratch is
    FINGERPRINT/scratch/    unless it was placed elsewhere
    FINGERPRINT/result/     the output, until it is whole

The fingerprint covers the inputs, the parameters, the format and bigseg's version, so work is never mixed.
"""

import json
import re
from typing import Any

from bigseg.geometry import Triple, triple
from bigseg.io.folder import Folder
from bigseg.io.image import digest
from bigseg.log import log
from bigseg.runtime.lease import Lease
from bigseg.version import __version__

SCRATCH_FORMAT = 1
_FINGERPRINT = re.compile("[0-9a-f]{20}")


def fingerprint(*description: Any) -> str:
    return digest(SCRATCH_FORMAT, __version__, *description)[:20]


class Workspace:
    def __init__(self, root: Folder, fingerprint: str, subject: str) -> None:
        self.root, self.own = root, root / fingerprint
        self.lease = Lease(root, subject)

    def begin(self, block: Triple, scratch_parent: Folder | None, insist: bool) -> tuple[Triple, Folder]:
        """The block and the scratch folder: those of the unfinished run, if there is one.

        If the caller `insist`s on another block, or names another scratch, the work starts afresh.
        """
        scratch = scratch_parent / f"bigseg-{digest(self.own.path)[:20]}" if scratch_parent else self.own / "scratch"
        if stored := _settings(self.own):
            same_block, same_scratch = triple(stored["block"]) == block, stored["scratch"] == scratch.path
            if (same_block or not insist) and (same_scratch or not scratch_parent):
                log.info(f"Continuing the unfinished run in {self.root}.")
                return triple(stored["block"]), Folder.at(stored["scratch"])
        self.discard()
        scratch.remove()
        settings = {"format": SCRATCH_FORMAT, "block": block, "scratch": scratch.path}
        self.own.write("run.json", json.dumps(settings).encode(), durable=True)
        return block, scratch

    def discard(self, everything: bool = False) -> None:
        """Removes this job's work, or that of every job that was ever aimed here."""
        for name in filter(_FINGERPRINT.fullmatch, self.root.entries()) if everything else [self.own.name]:
            stored = _settings(self.root / name)
            if stored and (scratch := Folder.at(stored["scratch"])).name.startswith("bigseg-"):
                scratch.remove()
            # First, so that a kill half-way leaves nothing that looks like work to continue.
            if stored:
                (self.root / name).write("run.json", None)
            (self.root / name).remove()

    def close(self) -> None:
        self.lease.release()
        self.root.remove_if_empty()


def _settings(folder: Folder) -> dict[str, Any] | None:
    try:
        return json.loads(folder.read("run.json") or "")
    except json.JSONDecodeError:
        return None
