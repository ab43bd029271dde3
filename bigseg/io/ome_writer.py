"""The metadata of OME-Zarr 0.5 outputs."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigseg.geometry import Spacing, triple
from bigseg.io.folder import Folder
from bigseg.io.image import Image, KnownSizes
from bigseg.io.layout import Level, pyramid
from bigseg.io.zarr_arrays import ZarrArray

# Finder's and Explorer's droppings do not make a result someone else's.
_OWN_FILE = re.compile(r"(\d+/)?zarr\.json|\d+/c(/\d+)+|(.*/)?(\.DS_Store|Thumbs\.db)|.*\.__lock")
_AXIS_TYPES = {"t": "time", "c": "channel"}


@dataclass(frozen=True)
class Description:
    """Everything about an output but its voxels."""

    axes: str
    shape: tuple[int, ...]
    voxel_size: KnownSizes
    origin: Spacing = (0.0, 0.0, 0.0)
    channel_names: tuple[str, ...] = ()
    is_labels: bool = False

    @staticmethod
    def like(image: Image, is_labels: bool) -> "Description":
        names = image.channel_names if len(image.channel_names) == image.size_of("c") and not is_labels else ()
        return Description(image.axes, image.shape, image.voxel_size, image.origin, names, is_labels)

    @property
    def levels(self) -> list[Level]:
        return pyramid(triple(self.shape[-3:]), self.voxel_size)


def create_level(folder: Folder, description: Description, level: Level, dtype: np.dtype) -> ZarrArray:
    leading = description.shape[:-3]
    ones = (1,) * len(leading)
    return ZarrArray.create(
        folder, description.axes, leading + level.shape, dtype, ones + level.shard, ones + level.chunk
    )


def write_group(folder: Folder, name: str, description: Description, provenance: dict[str, Any]) -> None:
    """Written last: without it, nothing takes the folder for an image."""
    sizes = dict(zip("zyx", description.voxel_size, strict=True))
    axes = [
        {"name": axis, "type": _AXIS_TYPES.get(axis, "space")} | ({"unit": "micrometer"} if sizes.get(axis) else {})
        for axis in description.axes
    ]
    datasets = [
        {"path": str(number), "coordinateTransformations": _transforms(description, level)}
        for number, level in enumerate(description.levels)
    ]
    method = "nearest" if description.is_labels else "mean"
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [{"name": name, "axes": axes, "datasets": datasets, "type": method}],
    }
    if description.channel_names:
        provenance = provenance | {"channel_names": description.channel_names}
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"ome": ome, "bigseg": provenance}}
    folder.write("zarr.json", json.dumps(group, indent=2).encode(), durable=True)


def _transforms(description: Description, level: Level) -> list[dict[str, Any]]:
    sizes, scale = np.array([size or 1.0 for size in description.voxel_size]), np.array(level.scale)
    # Labels keep the first voxel of each group; a mean lies at the group's centre.
    translation = np.array(description.origin) + (0 if description.is_labels else (scale - 1) / 2 * sizes)
    leading = len(description.axes) - 3
    return [
        {"type": "scale", "scale": [1.0] * leading + (sizes * scale).tolist()},
        {"type": "translation", "translation": [0.0] * leading + translation.tolist()},
    ]


def first_foreign_file(folder: Folder) -> str | None:
    return next((name for name, _ in folder.files() if not _OWN_FILE.fullmatch(name)), None)
