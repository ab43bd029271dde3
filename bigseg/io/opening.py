"""Finds the reader for whatever the user passed as a volume."""

import glob
import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder, storage_errors
from bigseg.io.image import Image, usual_axes
from bigseg.io.locations import folder_at
from bigseg.io.memory import HeldArray
from bigseg.io.readers.nodes import Node
from bigseg.io.readers.registry import SUFFIXES, read_with, reader_by_suffix
from bigseg.io.readers.scenes import WhichAxis
from bigseg.io.selection import Selection

_ARCHIVE = re.compile(r"\.(ozx|zip)(/|$)", re.IGNORECASE)
_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs")


def open_image(data: Any, selection: Selection, name: str = "the image") -> Image:
    """The chosen part of a path, URL or array. `name` is what messages call an array."""
    return selection.apply(open_whole(data, selection, name))


def open_whole(data: Any, selection: Selection, name: str = "the image") -> Image:
    """All of the scene or dataset that `selection` chooses, before any channel, time point or region is chosen."""
    if isinstance(data, Image):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_path(os.fspath(data), selection)
    library = type(data).__module__.partition(".")[0]
    if library == "xarray" and hasattr(data, "dtype"):
        from bigseg.io.xarrays import from_xarray

        return from_xarray(data, name)
    if library == "zarr" and hasattr(data.store, "root"):
        return _open_path(os.path.join(data.store.root, data.path), selection)
    if isinstance(data, list):
        data = np.asarray(data)
    if not (hasattr(data, "shape") and hasattr(data, "dtype")):
        raise BigsegError(f"{name.capitalize()} must be a path, a URL or an array, not {type(data).__name__}.")
    return Image(HeldArray(data), name, usual_axes(tuple(data.shape)))


def open_beside(data: Any, selection: Selection, name: str) -> Image:
    """A mask or labels that go with the image for which `selection` is meant. Its axes settle what they leave open."""
    try:
        return open_whole(data, Selection(), name)
    except WhichAxis:
        return open_whole(data, Selection(axes=selection.axes), name)


def _open_path(path: str, selection: Selection) -> Image:
    location = folder_at(path)
    reader, target = _reader_for(location, path)
    with storage_errors(f"read {path}"):
        return replace(read_with(reader, target, path, selection), location=location)


def _reader_for(location: Folder, path: str) -> tuple[str, Folder]:
    """The reader's name, and what to give it."""
    by_suffix = reader_by_suffix(path)
    is_n5 = ".n5/" in f"{location.path.lower()}/"
    if not location.is_local:
        if by_suffix or _ARCHIVE.search(location.name):
            raise BigsegError(f"Only Zarr and N5 are read from URLs; download {path} first.")
        is_n5 = is_n5 or (Node.at(location) is None and location.read("attributes.json") is not None)
        return "n5" if is_n5 else "zarr", location
    if any(os.path.isfile(location.path[: each.end(1)]) for each in _ARCHIVE.finditer(location.path)):
        from bigseg.io.zipped import ZipFolder

        return "zarr", ZipFolder.of(location)
    if os.path.isfile(location.path):
        if by_suffix is None:
            known = ", ".join(suffixes[0] for suffixes in SUFFIXES.values())
            raise BigsegError(
                f"{path} is of no format that bigseg reads: {known}, .ozx, and folders of Zarr, N5 or slices."
            )
        return by_suffix, location
    if os.path.isdir(location.path):
        names = location.entries()
        if set(names) & set(_ZARR_FILES):
            return "zarr", location
        if is_n5 or "attributes.json" in names:
            return "n5", location
        descriptions = [name for name in names if name.lower().endswith(".xml")]
        is_bdv = len(descriptions) == 1 and any(name.lower().endswith((".h5", ".n5")) for name in names)
        return ("bdv", location / descriptions[0]) if is_bdv else ("slices", location)
    if glob.has_magic(path):
        return "slices", location
    unfinished = os.path.isdir(location.path + ".bigseg")
    hint = " A run that writes it is unfinished: repeat its command to continue." if unfinished else ""
    raise BigsegError(f"{path} does not exist.{hint}")
