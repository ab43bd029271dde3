"""Imaris files, at full resolution."""

from functools import partial
from typing import Any

import numpy as np

from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.readers.hdf5_arrays import Hdf5Array, open_file
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import Stacked
from bigseg.io.units import voxel_length


def _text(group: Any, name: str, default: str = "") -> str:
    """Imaris stores text and numbers as arrays of single characters."""
    value = group.attrs.get(name, default) if group is not None else default
    return value if isinstance(value, str) else np.asarray(value).tobytes().decode("utf-8", "replace").strip("\0 ")


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with open_file(location) as file:
        scenes = sorted((key for key in file if key.removeprefix("DataSet").isdecimal() or key == "DataSet"), key=len)
        suffix = scenes[pick_scene(name, scenes or ["none"], selection.scene)].removeprefix("DataSet")
        level, info = file[f"DataSet{suffix}/ResolutionLevel 0"], file[f"DataSetInfo{suffix}"]
        times, channels = len(level), len(level["TimePoint 0"])
        shape = tuple(int(_text(level["TimePoint 0/Channel 0"], f"ImageSize{axis}")) for axis in "ZYX")
        extents = (
            float(_text(info["Image"], f"ExtMax{n}", "0")) - float(_text(info["Image"], f"ExtMin{n}", "0"))
            for n in (2, 1, 0)
        )
        unit = _text(info["Image"], "Unit", "um")
        voxel_size = three(voxel_length(extent / size, unit) for extent, size in zip(extents, shape, strict=True))
        names = tuple(_text(info.get(f"Channel {channel}"), "Name") for channel in range(channels))
        source = Stacked(location, (times, channels), partial(_stack, location, level.name, channels, shape))
    return Image(source, name, "tczyx", voxel_size, channel_names=names if any(names) else ())


def _stack(location: Folder, level: str, channels: int, shape: tuple[int, ...], number: int) -> Hdf5Array:
    return Hdf5Array(location, f"{level}/TimePoint {number // channels}/Channel {number % channels}/Data", shape)
