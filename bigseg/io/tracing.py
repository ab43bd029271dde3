"""Finds the files behind an input, however it was passed: as a path, or as an array that reads them lazily."""

import gc
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from bigseg.io.folder import Folder, StoreFolder
from bigseg.io.image import Image, Source, digest
from bigseg.io.locations import folder_at
from bigseg.io.zipped import ZipFolder

# The search looks into these, and so stays within the array's recipe.
_CONTAINERS = (dict, list, tuple, set, frozenset, partial, MethodType, CellType)
_LAZY_LIBRARIES = ("bigseg", "dask", "dask_image", "xarray", "toolz", "cytoolz")
_VOLUME_NAME = re.compile(r"\.(zarr|n5|ozx|zip|tiff?|h5|hdf5|ims|npy|nii|nrrd|mrc|czi|nd2|lif)([/\\.]|$)", re.I)


def places_behind(given: Any) -> set[Folder]:
    """The files and folders that `given` reads: an image, an array, a path, or something that reads none."""
    if isinstance(given, str | os.PathLike):
        return {_place(os.fspath(given))}
    found = {each for each in _reached(given) if isinstance(each, Folder)}
    places = {folder_at(each.archive) if isinstance(each, ZipFolder) else each for each in found}
    return places | {link for place in places for link in _links_in(place)}


def state_behind(image: Image | Source) -> str:
    """For an array that the caller holds: a digest that changes when the files that it reads do."""
    states = set()
    for each in _reached(image, into_files=False):
        if isinstance(each, Source):
            states.add(each.fingerprint())
        elif each.is_local:
            states.add(digest(list(each.files()) or each.parent.stamps([each.name])))
    return digest(sorted(states))


def _reached(root: Any, into_files: bool = True) -> Iterator[Folder | Source]:
    """The places that `root` refers to. Unless it goes `into_files`, it gives bigseg's readers in place of theirs."""
    waiting, seen = [(root, False)], {}
    while waiting:
        item, is_callers = waiting.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item  # It is kept, so that its id stays its own.
        if isinstance(item, Folder) or (isinstance(item, Source) and not (item.is_held or into_files)):
            yield item
        elif path := _path_of(item, is_callers):
            yield _place(path)
        else:
            is_callers = item.is_held if isinstance(item, Source) else is_callers
            waiting += [(part, is_callers) for part in _parts_of(item, into_files)]


def _path_of(item: Any, is_callers: bool) -> str | None:
    """The file that an array of another library reads, or that a text in the caller's recipe names."""
    if isinstance(item, str | os.PathLike):
        text = os.fsdecode(item)
        is_path = (is_callers or os.path.isabs(text)) and _VOLUME_NAME.search(text)
        return text if is_path and ("://" in text or os.path.exists(text)) else None
    library = type(item).__module__.partition(".")[0]
    if isinstance(item, np.memmap):
        return item.filename and os.fspath(item.filename)
    if library == "h5py" and hasattr(item, "file"):
        return item.file.filename
    if library == "tensorstore" and getattr(item, "kvstore", None):
        return item.kvstore.url
    if library == "zarr" and hasattr(item, "store_path"):
        store = item.store
        if hasattr(store, "fs"):
            return store.fs.unstrip_protocol(f"{store.path}/{item.path}")
        return os.path.join(store.root, item.path) if hasattr(store, "root") else str(getattr(store, "path", ""))
    return None


def _parts_of(item: Any, with_location: bool) -> Iterable[Any]:
    if isinstance(item, Image):
        return [item.source, item.location] if with_location else [item.source]
    if isinstance(item, np.ndarray):
        return [item.base]
    if isinstance(item, FunctionType):
        return [item.__closure__, item.__defaults__, item.__kwdefaults__]
    if isinstance(item, _CONTAINERS) or type(item).__module__.partition(".")[0] in _LAZY_LIBRARIES:
        return gc.get_referents(item)
    return ()


def _place(path: str) -> Folder:
    """No server is asked: such a place is only compared with others."""
    return StoreFolder(path.rstrip("/")) if "://" in path.removeprefix("file://") else folder_at(path)


def _links_in(place: Folder) -> list[Folder]:
    """A folder of slices or of time points may be made of links."""
    if not (place.is_local and os.path.isdir(place.path)):
        return []
    with os.scandir(place.path) as entries:
        return [place / entry.name for entry in entries if entry.is_symlink()]
