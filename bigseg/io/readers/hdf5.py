"""HDF5, with PlantSeg's `element_size_um` and ilastik's `axistags`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers the codecs that Imaris and others use)
import numpy as np

from bigseg.errors import BigsegError
from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import Image, axes_named, usual_axes
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import FileSource, blaming
from bigseg.io.units import voxel_length


@contextmanager
def open_file(location: Folder) -> Iterator[h5py.File]:
    """Briefly, since an open file cannot be rewritten; and without a lock, which many cluster file systems lack."""
    with blaming(location), h5py.File(location.path, "r", locking=False) as file:
        yield file


class Hdf5Array(FileSource):
    """`shape` cuts off a dataset's padding, and `dtype` reads its bits as another type."""

    def __init__(self, location: Folder, dataset: str, shape: tuple[int, ...] | None = None, dtype: Any = None) -> None:
        super().__init__(location, h5py.File, dataset)
        with open_file(self.location) as file:
            array = file[dataset]
            self.shape, self.dtype, self.grain = shape or array.shape, np.dtype(dtype or array.dtype), array.chunks
            if any(wanted > size for wanted, size in zip(self.shape, array.shape, strict=True)):
                raise ValueError(f"{dataset} has the shape {array.shape}, less than the stated {shape}")

    def read(self, region: tuple[slice, ...]) -> np.ndarray:
        with open_file(self.location) as file:
            return file[self.part][region].astype(self.dtype, copy=False)


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    from bigseg.io.readers import bdv

    arrays: dict[str, tuple[int, ...]] = {}
    with open_file(location) as file:
        if "s00/resolutions" in file and not selection.dataset:
            return bdv.open_store(location, name, selection)
        pick_scene(name, [name], selection.scene)
        if isinstance(chosen := file.get(selection.dataset or "/"), h5py.Group):
            chosen.visititems(lambda _, item: arrays.update({item.name[1:]: item.shape} if _is_image(item) else {}))
        path = chosen.name if isinstance(chosen, h5py.Dataset) else next(iter(arrays)) if len(arrays) == 1 else None
        if path is None:
            if chosen is None:
                file.visititems(lambda key, item: arrays.update({key: item.shape} if _is_image(item) else {}))
            listed = "; ".join(f"{key} {shape}" for key, shape in list(arrays.items())[:20]) or "(no images)"
            raise BigsegError(f"Choose an array of {name} with --dataset: {listed}")
        array = file[path]
        tags = json.loads(array.attrs.get("axistags", '{"axes": []}'))["axes"]
        axes = axes_named([tag["key"] for tag in tags] or [each.label for each in array.dims])
        sizes = [None] * 3 + list(np.ravel(array.attrs.get("element_size_um", [])))
        voxel_size = three(voxel_length(size, "um") for size in sizes[-3:])
        axes = axes if axes and len(axes) == array.ndim else usual_axes(array.shape)
        return Image(
            Hdf5Array(location, path, dtype=np.uint16 if _is_bdv_pixels(array) else None), name, axes, voxel_size
        )


def _is_image(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and item.ndim >= 2 and item.dtype.kind in "buif"


def _is_bdv_pixels(array: h5py.Dataset) -> bool:
    """BigDataViewer stores unsigned values in a signed type, unless its setup names the type."""
    if not (array.name.endswith("/cells") and array.dtype == np.int16 and "s00/resolutions" in array.file):
        return False
    return np.asarray(array.file["s00"].attrs.get("dataType", "uint16")).astype(str).item() == "uint16"


def pixels_of_bdv(location: Folder, path: str) -> Hdf5Array:
    with open_file(location) as file:
        return Hdf5Array(location, path, dtype=np.uint16 if _is_bdv_pixels(file[path]) else None)
