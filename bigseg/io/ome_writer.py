"""The metadata of OME-Zarr outputs."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigseg.geometry import Spacing, triple
from bigseg.io.folder import Folder
from bigseg.io.image import Image, KnownSizes
from bigseg.io.layout import Level, pyramid
from bigseg.io.zarr_arrays import ZarrArray

# Finder's and Explorer's droppings do not make a result someone else's.
_OWN_FILE = re.compile(
    r"(\d+/)?(zarr\.json|\.zarray|\.zattrs|\.zgroup)|\d+(/c)?(/\d+)+|(.*/)?(\.DS_Store|Thumbs\.db)|.*\.__lock"
)
_AXIS_TYPES = {"t": "time", "c": "channel"}


@dataclass(frozen=True)
class Host:
    """The image that labels lie inside."""

    multiscale: dict[str, Any]
    levels: list[Level]
    is_flat: bool


@dataclass(frozen=True)
class Description:
    """Everything about an output but its voxels."""

    axes: str
    shape: tuple[int, ...]
    voxel_size: KnownSizes
    origin: Spacing = (0.0, 0.0, 0.0)
    channel_names: tuple[str, ...] = ()
    is_labels: bool = False
    ngff: str = "0.5"
    host: Host | None = None

    @staticmethod
    def like(image: Image, is_labels: bool) -> "Description":
        names = image.channel_names if len(image.channel_names) == image.size_of("c") and not is_labels else ()
        return Description(image.axes, image.shape, image.voxel_size, image.origin, names, is_labels)

    @property
    def levels(self) -> list[Level]:
        own = pyramid(triple(self.shape[-3:]), self.voxel_size)
        return self.host.levels if self.host else [replace(level, is_sharded=self.ngff == "0.5") for level in own]


def create_level(folder: Folder, description: Description, level: Level, dtype: np.dtype) -> ZarrArray:
    shape, is_flat = description.shape[:-3] + level.shape, bool(description.host and description.host.is_flat)
    return ZarrArray.create(
        folder, description.axes, shape, dtype, level.shard if level.is_sharded else None, level.chunk, is_flat
    )


def write_group(folder: Folder, name: str, description: Description, provenance: dict[str, Any]) -> None:
    """Written last: without it, nothing takes the folder for an image."""
    multiscale = _multiscale(description) | {"name": name, "type": "nearest" if description.is_labels else "mean"}
    version = {"version": "0.4"} if description.ngff == "0.4" else {}
    ome: dict[str, Any] = {"multiscales": [multiscale | version]}
    if description.is_labels:
        ome["image-label"] = ({"source": {"image": "../../"}} if description.host else {}) | version
    if description.channel_names:
        provenance = provenance | {"channel_names": description.channel_names}
    for file, data in group_files(description.ngff, ome, {"bigseg": provenance}).items():
        folder.write(file, data, durable=True)


def group_files(ngff: str, ome: dict[str, Any], others: dict[str, Any]) -> dict[str, bytes]:
    if ngff == "0.4":
        files = {".zgroup": {"zarr_format": 2}, ".zattrs": ome | others}
    else:
        attributes = {"ome": {"version": ngff} | ome} | others
        files = {"zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": attributes}}
    return {name: json.dumps(content, indent=2).encode() for name, content in files.items()}


def _multiscale(description: Description) -> dict[str, Any]:
    if host := description.host:
        shared = {key: host.multiscale[key] for key in ("axes", "coordinateTransformations") if key in host.multiscale}
        return shared | {"datasets": [each | {"path": str(n)} for n, each in enumerate(host.multiscale["datasets"])]}
    sizes = dict(zip("zyx", description.voxel_size, strict=True))
    axes = [
        {"name": axis, "type": _AXIS_TYPES.get(axis, "space")} | ({"unit": "micrometer"} if sizes.get(axis) else {})
        for axis in description.axes
    ]
    datasets = [
        {"path": str(number), "coordinateTransformations": _transforms(description, level)}
        for number, level in enumerate(description.levels)
    ]
    return {"axes": axes, "datasets": datasets}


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
