"""Lists and removes unfinished work and caches."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.locations import folder_at
from bigseg.kernels.backend.cache import kernel_folder
from bigseg.runtime.scratch.leftovers import leftovers_at
from bigseg.runtime.scratch.workspace import cache_folder
from bigseg.workflows.many_files.calls import parts_folder
from bigseg.workflows.many_files.receipts import receipt_of
from bigseg.workflows.many_files.records import records_at

_DEEPEST = 8


@dataclass(frozen=True)
class Found:
    path: str
    kind: str
    bytes: int
    kept_because: str | None


@dataclass(frozen=True)
class Cleaning:
    """What `clean` found. It removed each item that has no `kept_because`, unless it was a dry run."""

    found: list[Found]
    dry_run: bool

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        from dask.utils import format_bytes

        lines = []
        for each in self.found:
            verb = "Kept" if each.kept_because else "Would remove" if self.dry_run else "Removed"
            why = f": {each.kept_because}" if each.kept_because else ""
            lines.append(f"{verb} {each.path} ({each.kind}, {format_bytes(each.bytes)}){why}")
        return "\n".join(lines) or "There is nothing to remove."


def clean(*places: str | os.PathLike[str], dry_run: bool = False) -> Cleaning:
    """Lists and removes unfinished work and caches. Results, and the work of runs that are under way, stay.

    The hidden records by which `each` skips finished tables and reports go too.

    Parameters
    ----------
    *places
        Folders to search, with their subfolders, or outputs whose unfinished work is to go. They may be on S3.
        Without any, it takes the unfinished work in the current folder and in the user's cache, and compiled kernels.
    dry_run
        List them, and remove nothing.

    Returns
    -------
    Cleaning
        The path, the kind and the size of each item, and the reason for any that was kept.

    Examples
    --------
    >>> print(bigseg.clean(".", dry_run=True))
    There is nothing to remove.
    """
    searches = [each for place in places for each in _searches(place)] or [(folder_at("."), 1), (cache_folder(), 1)]
    found = []
    for kind, find in (("unfinished work", leftovers_at), ("record of finished files", records_at)):
        for item in dict.fromkeys(each for search in searches for each in find(*search)):
            size, reason = item.size(), item.reason_to_keep() if dry_run else item.remove()
            found.append(Found(item.place.path, kind, size, reason))
    kernels = folder_at(kernel_folder())
    if not places and (size := sum(stamp.size for _, stamp in kernels.files())):
        found.append(Found(kernels.path, "compiled kernels", size, None))
        if not dry_run:
            kernels.remove()
    return Cleaning(found, dry_run)


def _searches(name: str | os.PathLike[str]) -> list[tuple[Folder, int]]:
    place = folder_at(name)
    workspace = place.parent / f"{place.name}.bigseg"
    if place.is_local and not (place.exists() or workspace.exists()):
        raise BigsegError(f"{os.fspath(name)} does not exist.")
    is_bucket = not place.is_local and place.path.count("/") == 2
    if is_bucket:
        return [(place, _DEEPEST)]
    return [(place, _DEEPEST), (workspace, 0), (receipt_of(place), 0), (parts_folder(place.path), 0)]
