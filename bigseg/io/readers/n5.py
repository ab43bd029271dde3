"""N5 arrays. They list their axes and sizes from X onwards, and are shown the other way round, like Zarr's."""

from typing import Any

from bigseg.errors import BigsegError
from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import Image, axes_named, usual_axes
from bigseg.io.readers import bdv
from bigseg.io.readers.zarr import read_json
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import blaming
from bigseg.io.units import voxel_length
from bigseg.io.zarr_arrays import ZarrArray


def _attributes(folder: Folder) -> dict[str, Any]:
    return read_json(folder, "attributes.json") or {}


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    if "setup0" in location.entries() and not selection.dataset:
        return bdv.open_store(location, name, selection)
    pick_scene(name, [name], selection.scene)
    folder = location / selection.dataset.strip("/") if selection.dataset else location
    while "dimensions" not in (own := _attributes(folder)):
        members = [member for member in folder.entries() if member != "attributes.json" and not member.startswith(".")]
        if "s0" not in members and len(members) != 1:
            raise BigsegError(
                f"Choose an array of {name} with --dataset; {folder.name} holds: {', '.join(members) or 'nothing'}."
            )
        folder /= "s0" if "s0" in members else members[0]
    source = ZarrArray(folder, "n5")
    with blaming(name):
        # A pyramid's group has the size of the finest voxels, and each level its factors.
        described = _attributes(folder.parent) | own
        names, sizes, units = _scale(described)
        is_relative = "transform" not in own and "resolution" not in own
        factors = own.get("downsamplingFactors", [])[::-1] if is_relative else []
        axes = axes_named(names) if len(names) == len(source.shape) else None
        axes = axes or usual_axes(source.shape)
        lengths = [voxel_length(size, unit) for size, unit in zip(sizes, units, strict=False)]
        lengths = [
            length and length * factor for length, factor in zip(lengths, factors or [1] * len(lengths), strict=False)
        ]
        by_axis = dict(zip(axes[::-1], lengths[::-1], strict=False))
    return Image(source, name, axes, three(map(by_axis.get, "zyx")))


def _scale(attributes: dict[str, Any]) -> tuple[list[str], list[float], list[str]]:
    """Names, sizes and units in our order, by the conventions of COSEM, of Fiji or of Neuroglancer."""
    if transform := attributes.get("transform"):
        return transform["axes"], transform["scale"], transform["units"]
    names = attributes.get("axes", [])[::-1]
    if isinstance(resolution := attributes.get("pixelResolution"), dict):
        return names, resolution["dimensions"][::-1], [resolution["unit"]] * len(resolution["dimensions"])
    return names, attributes.get("resolution", [])[::-1], attributes.get("units", [])[::-1]
