"""Which files a folder or a glob stands for, and what `{name}` means for each."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from bigseg.errors import BigsegError
from bigseg.io.folder import METADATA_FILES, Folder
from bigseg.io.locations import folder_at
from bigseg.io.readers.registry import SUFFIXES
from bigseg.log import log
from bigseg.options import Options

PLACEHOLDERS = ("{name}", "{folder}")
_WORK_SUFFIX = ".bigseg"
_STORE_SUFFIXES = (".zarr", ".n5", ".ozx", ".zarr.zip")
# Microscopes leave XML beside their images. BigDataViewer's is found from the file that has the voxels.
_IMAGE_SUFFIXES = (*_STORE_SUFFIXES, *(each for reader in SUFFIXES.keys() - {"bdv"} for each in SUFFIXES[reader]))
_ALL_SUFFIXES = sorted([*_IMAGE_SUFFIXES, ".xml", ".zip", ".csv", ".tsv", ".txt", ".parquet"], key=len, reverse=True)


@dataclass(frozen=True)
class File:
    """One of the files. Labels in IMAGE.zarr/labels/NAME go by the name and the folder of their image."""

    path: str

    @property
    def name(self) -> str:
        """The stem: "a" for a.tif, a.ome.tif and a.nii.gz."""
        name = self._place.name
        suffix = next((each for each in _ALL_SUFFIXES if name.lower().endswith(each)), "")
        stem = name[: len(name) - len(suffix)]
        return stem[: -len(".ome")] if stem.lower().endswith(".ome") else stem

    @property
    def folder(self) -> str:
        return self._place.parent.name

    @property
    def _place(self) -> Folder:
        # A link goes by its own name, not by that of its target.
        place = folder_at(self.path)
        if place.is_local:
            place = type(place)(os.path.abspath(self.path).replace(os.sep, "/"))
        is_in_image = place.parent.name == "labels" and place.parent.parent.name.lower().endswith(".zarr")
        return place.parent.parent if is_in_image else place

    def fill(self, template: str, escape: bool = False) -> str:
        """With `escape`, the result is a glob in which the file's own name stands for itself."""
        name, folder = (glob.escape(part) if escape else part for part in (self.name, self.folder))
        return name.join(part.replace("{folder}", folder) for part in template.split("{name}"))


def is_template(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and any(each in os.fspath(value) for each in PLACEHOLDERS)


def paths_in(value: Any) -> list[str]:
    """All text in an argument that may name a file."""
    if isinstance(value, dict | Options):
        value = list(dict(value).values())
    if isinstance(value, list):
        return [path for each in value for path in paths_in(each)]
    return [os.fspath(value)] if isinstance(value, str | os.PathLike) and os.fspath(value) else []


def list_files(files: Any) -> list[File]:
    """`files` is a folder, a glob, one image, or a list of paths."""
    if isinstance(files, str | os.PathLike):
        paths = _paths_at(os.fspath(files))
    elif isinstance(files, Iterable) and not hasattr(files, "shape"):
        paths = list(files)
    else:
        paths = [files]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise BigsegError(f"Give the files as a folder, a glob or a list of paths, not as {type(path).__name__}.")
    if not paths:
        raise BigsegError("The list of files is empty.")
    return [File(path) for path in dict.fromkeys(map(os.fspath, paths))]


def matches(pattern: str) -> list[str]:
    """The paths that fit a glob, without bigseg's unfinished work. On S3 only the last part may be a pattern."""
    place = folder_at(pattern)
    if place.is_local:
        paths = glob.glob(os.path.expanduser(pattern), recursive=True)
    else:
        names = _visible(place.parent.entries())
        paths = [(place.parent / name).path for name in names if fnmatchcase(name, place.name)]
    return sorted(path for path in paths if f"{_WORK_SUFFIX}/" not in f"{path}/".replace(os.sep, "/"))


def _paths_at(location: str) -> list[str]:
    place = folder_at(location)
    if glob.has_magic(location) and not (place.is_local and place.exists()):
        if not (paths := matches(location)):
            raise BigsegError(f"No file matches {location}.")
        return paths
    if not place.exists():
        raise BigsegError(f"{location} does not exist.")
    if os.path.isfile(place.path) or not place.can_list or set(place.entries()) & set(METADATA_FILES):
        return [location]
    return [f"{location.rstrip('/')}/{name}" for name in _images_in(place, location)]


def _images_in(place: Folder, location: str) -> list[str]:
    """Its image files and stores or, if it has none, its subfolders, which may each hold the slices of a stack."""
    names = sorted(_visible(place.entries()))
    images = [name for name in names if name.lower().endswith(_IMAGE_SUFFIXES)]
    subfolders = [name for name in names if name not in images and os.path.isdir((place / name).path)]
    if not (images or subfolders):
        raise BigsegError(f"{location} holds no images. For other files, give a glob, such as '{location}/*.csv'.")
    if images and subfolders:
        log.info(f"The {len(subfolders)} subfolder(s) of {location} are left out. A glob can reach into them.")
    return images or subfolders


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(".") and not name.endswith(_WORK_SUFFIX)]
