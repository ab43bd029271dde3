"""Label images inside an OME-Zarr image, at IMAGE.zarr/labels/NAME."""

import json
import re
from dataclasses import replace
from typing import Any

from bigseg.errors import BigsegError
from bigseg.geometry import triple
from bigseg.io.folder import Folder
from bigseg.io.image import AXES
from bigseg.io.layout import Level, compact_box, shard_voxels
from bigseg.io.ome_writer import Description, Host, group_files
from bigseg.io.readers.zarr import Node, level_image


def host_of(place: Folder) -> Folder | None:
    """The image that a place is a label image of, going by its path."""
    image = place.parent.parent
    return image if place.parent.name == "labels" and image.name.lower().endswith(".zarr") else None


def fitted(description: Description, place: Folder, name: str) -> Description:
    """The description with the axes, levels, coordinates and version of the image."""
    host = place.parent.parent
    if not re.fullmatch(r"\w[\w.-]*", place.name, re.ASCII):
        raise BigsegError(f"A label image's name has only letters, digits, _, - and dots, unlike {place.name!r}.")
    if not description.is_labels:
        raise BigsegError(f"Only labels can go to {name}.")
    if (group := Node.at(host)) is None or "multiscales" not in group.ome:
        raise BigsegError(f"{host} is no OME-Zarr image, so it cannot take labels. `bigseg convert` makes one.")
    multiscale = group.ome["multiscales"][0]
    images = [level_image(group, host.name, dataset) for dataset in multiscale["datasets"]]
    first, axes = images[0], images[0].stored_axes
    if axes != "".join(axis for axis in AXES if axis in axes) or not isinstance(multiscale.get("axes", [0])[0], dict):
        raise BigsegError(
            f"{host} is older than OME-Zarr 0.4, or has its axes in another order than TCZYX. Convert it first."
        )
    own = dict(zip(description.axes, description.shape, strict=True))
    if any(own.get(axis, 1) != first.size_of(axis) for axis in "tzyx") or "c" in own:
        raise BigsegError(f"Labels of shape {description.shape} do not cover {host.name}, of shape {first.shape}.")

    budget, levels = shard_voxels(first.volume_shape), list[Level]()
    for image in images:
        above = levels[-1].shape if levels else image.volume_shape
        ratios = [a / b for a, b in zip(above, image.volume_shape, strict=True)]
        # A whole factor, whether the image's maker rounded the shape up or down.
        whole = [
            round(r) if abs(a / round(r) - b) < 1 else 0
            for r, a, b in zip(ratios, above, image.volume_shape, strict=True)
        ]
        levels.append(
            Level(
                image.volume_shape,
                compact_box(image.volume_shape, budget),
                triple(whole),
                is_sharded=group.driver == "zarr3",
            )
        )
    own_axes = "t" * ("t" in axes) + "zyx"
    return replace(
        description,
        axes=own_axes,
        shape=tuple(map(first.size_of, own_axes)),
        ngff="0.5" if group.driver == "zarr3" else "0.4",
        host=Host(_without_axis(multiscale, axes.find("c")), levels, is_flat="z" not in axes),
    )


def _without_axis(metadata: Any, axis: int) -> Any:
    """napari gives each channel a layer, so only labels that have no channel axis line up with them in time."""
    if isinstance(metadata, list):
        return [_without_axis(item, axis) for item in metadata]
    if not isinstance(metadata, dict) or axis < 0:
        return metadata
    per_axis = {
        key: value[:axis] + value[axis + 1 :]
        for key, value in metadata.items()
        if key in ("axes", "scale", "translation")
    }
    return {key: _without_axis(value, axis) for key, value in metadata.items()} | per_axis


def register(place: Folder) -> None:
    """Adds the name to the list of the labels group. Other runs may be adding theirs."""
    labels, is_new = place.parent, (place.read("zarr.json") is not None)
    file = "zarr.json" if is_new else ".zattrs"
    while True:
        data, version = labels.read_versioned(file)
        fresh = group_files("0.5" if is_new else "0.4", {"labels": []}, {})
        document: dict[str, Any] = json.loads(data or fresh[file])
        listed = document.setdefault("attributes", {}).setdefault("ome", {"version": "0.5"}) if is_new else document
        if place.name in listed.setdefault("labels", []):
            return
        listed["labels"].append(place.name)
        if not is_new:
            labels.write(".zgroup", fresh[".zgroup"], durable=True)
        if labels.write(file, json.dumps(document, indent=2).encode(), if_version=version, durable=True):
            return
