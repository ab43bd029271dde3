"""Opens Zarr 2 and 3 arrays, and OME-Zarr 0.4 and 0.5 images."""

import json
from dataclasses import dataclass, replace
from typing import Any

from bigseg.errors import BigsegError
from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import AXES, AXIS_TYPES, Image, axes_named, usual_axes
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.units import micrometres_per, voxel_length
from bigseg.io.zarr_arrays import ZarrArray


@dataclass(frozen=True)
class Node:
    """An array or a group."""

    folder: Folder
    driver: str
    is_array: bool
    attributes: dict[str, Any]
    dimension_names: list[str | None] | None = None

    @staticmethod
    def at(folder: Folder) -> "Node | None":
        if (new := read_json(folder, "zarr.json")) is not None:
            is_array = new.get("node_type") == "array"
            return Node(folder, "zarr3", is_array, new.get("attributes") or {}, new.get("dimension_names"))
        is_array, attributes = read_json(folder, ".zarray") is not None, read_json(folder, ".zattrs")
        if not is_array and attributes is None and read_json(folder, ".zgroup") is None:
            return None
        return Node(folder, "zarr", is_array, attributes or {}, (attributes or {}).get("_ARRAY_DIMENSIONS"))

    @property
    def ome(self) -> dict[str, Any]:
        return self.attributes.get("ome", self.attributes)

    @property
    def is_image(self) -> bool:
        return self.is_array or "multiscales" in self.ome

    def child(self, path: str) -> "Node":
        if (node := Node.at(self.folder / path.strip("/"))) is None:
            raise BigsegError(f"{self.folder} has no {path!r}. It holds: {', '.join(self.members()) or 'nothing'}.")
        return node

    def members(self) -> list[str]:
        names = self.folder.entries() if self.folder.is_writable and not self.is_array else []
        return [
            name for name in names if not name.startswith(".") and name != "zarr.json" and Node.at(self.folder / name)
        ]


def read_json(folder: Folder, name: str) -> dict[str, Any] | None:
    data = folder.read(name)
    try:
        return None if data is None else dict(json.loads(data))
    except (ValueError, TypeError) as error:
        raise BigsegError(f"{folder / name} is not valid Zarr metadata: {error}") from error


def open_image(folder: Folder, name: str, selection: Selection) -> Image:
    if (node := Node.at(folder)) is None:
        raise BigsegError(f"{name} is not a Zarr array or group: it has no zarr.json, .zarray or .zgroup.")
    is_collection = "bioformats2raw.layout" in node.ome and not node.is_image
    scenes = [member for member in node.members() if member.isdecimal()] if is_collection else [name]
    scene = pick_scene(name, sorted(scenes, key=len) or ["0"], selection.scene)
    node = node.child(str(scene)) if is_collection else node
    if selection.dataset and not node.is_array:
        node = node.child(selection.dataset)
    while not node.is_image:
        members = node.members()
        if len(members) != 1:
            raise BigsegError(f"{name} is a group; choose with --dataset from: {', '.join(members) or '(empty)'}.")
        node = node.child(members[0])
    try:
        return _array_image(node, name) if node.is_array else level_image(node, name, _datasets(node)[0])
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise BigsegError(f"{name} has malformed OME-Zarr metadata ({type(error).__name__}: {error}).") from error


def _datasets(group: Node) -> list[dict[str, Any]]:
    return group.ome["multiscales"][0]["datasets"]


def _array_image(node: Node, name: str) -> Image:
    """An array that is a level of a pyramid gets that level's metadata."""
    parent = Node.at(node.folder.parent) if node.folder.is_local or node.folder.name[-1].isdecimal() else None
    for dataset in _datasets(parent) if parent and "multiscales" in parent.ome else []:
        if parent and dataset["path"] == node.folder.name:
            return level_image(parent, name, dataset)
    source = ZarrArray(node.folder, node.driver)
    return Image(source, name, axes_named(node.dimension_names or []) or usual_axes(source.shape))


def level_image(group: Node, name: str, dataset: dict[str, Any]) -> Image:
    multiscale, node = group.ome["multiscales"][0], group.child(dataset["path"])
    source = ZarrArray(node.folder, node.driver)
    described = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", AXES)]
    if len(described) != len(source.shape):
        raise BigsegError(f"{name} names {len(described)} axes, but its array has shape {source.shape}.")
    axes = axes_named([AXIS_TYPES.get(axis.get("type", ""), axis["name"]) for axis in described])
    channels = tuple(str(channel.get("label", "")) for channel in group.ome.get("omero", {}).get("channels", []))
    channels = channels or tuple(group.attributes.get("bigseg", {}).get("channel_names", ()))
    image = Image(source, name, axes or usual_axes(source.shape), provenance=group.attributes.get("bigseg"))

    transforms = dataset.get("coordinateTransformations", []) + multiscale.get("coordinateTransformations", [])
    sizes, origin = [], []
    for position in map(image.stored_axes.find, "zyx"):
        scale, offset = 1.0, 0.0
        for transform in transforms if position >= 0 else []:
            factor = transform["scale"][position] if "scale" in transform else 1
            scale, offset = scale * factor, offset * factor
            offset += transform["translation"][position] if "translation" in transform else 0
        unit = described[position].get("unit") if position >= 0 else None
        sizes.append(voxel_length(scale, unit))
        origin.append(offset * (micrometres_per(unit) or 1 / (scale or 1)))
    names = channels if any(channels) else ()
    return replace(image, voxel_size=three(sizes), origin=three(origin), channel_names=names)
