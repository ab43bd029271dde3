"""Finds the reader for whatever the user passed as a volume."""

import os
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder, storage_errors
from bigseg.io.image import Image, usual_axes
from bigseg.io.memory import HeldArray
from bigseg.io.selection import Selection

# Each module has `open_image(location, name, selection)`. Folders and URLs are Zarr.
_READERS = {"tiff_reader": (".tif", ".tiff", ".btf", ".tf8", ".lsm")}


def open_image(data: Any, selection: Selection, name: str = "the image") -> Image:
    """The chosen part of a path, URL or array. `name` is what messages call an array."""
    return selection.apply(open_whole(data, selection, name))


def open_whole(data: Any, selection: Selection, name: str = "the image") -> Image:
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


def _open_path(path: str, selection: Selection) -> Image:
    location = Folder.at(path)
    if location.is_local and not os.path.exists(location.path):
        unfinished = os.path.isdir(location.path + ".bigseg")
        hint = " A run that writes it is unfinished: repeat its command to continue." if unfinished else ""
        raise BigsegError(f"{path} does not exist.{hint}")
    reader = next((name for name, suffixes in _READERS.items() if path.lower().endswith(suffixes)), "zarr_reader")
    if reader == "zarr_reader" and os.path.isfile(location.path):
        known = ", ".join(suffix for suffixes in _READERS.values() for suffix in suffixes)
        raise BigsegError(f"{path} is of no format that bigseg reads: Zarr folders, {known}.")
    if reader != "zarr_reader" and not location.is_local:
        raise BigsegError(f"Only Zarr is read from URLs; download {path} first.")
    with storage_errors(f"read {path}"):
        return replace(import_module(f"bigseg.io.{reader}").open_image(location, path, selection), location=location)
