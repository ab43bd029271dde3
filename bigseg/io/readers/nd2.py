"""Nikon ND2. Stage positions are scenes."""

import warnings

import nd2
import numpy as np

from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import Image, axes_named
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import PlaneSource, opened
from bigseg.io.units import voxel_length

warnings.filterwarnings("ignore", "ND2File file not closed")  # It stays open for as long as the process reads it.
_IN_A_FRAME = "CYXS"


class Nd2Array(PlaneSource):
    def __init__(self, location: Folder, position: int) -> None:
        super().__init__(location, nd2.ND2File, position)
        with self.opened() as file:
            self.loops = {axis: size for axis, size in file.sizes.items() if axis not in _IN_A_FRAME}
            self.axes = [axis for axis in file.sizes if axis != "P"]
            self.describe(tuple(file.sizes[axis] for axis in self.axes), file.dtype, len(file.sizes) - len(self.loops))

    def plane(self, index: tuple[int, ...]) -> np.ndarray:
        position = dict(zip(self.axes, index, strict=False)) | {"P": self.part}
        number = np.ravel_multi_index([position[axis] for axis in self.loops], tuple(self.loops.values()))
        with self.opened() as file:
            return file.read_frame(int(number))


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with opened(location, nd2.ND2File) as file:
        positions = [f"position {number}" for number in range(file.sizes.get("P", 1))]
        source, channels = Nd2Array(location, pick_scene(name, positions, selection.scene)), file.metadata.channels
        # The library gives 1 for an axis that was not calibrated.
        known = [
            is_known and axis in file.sizes
            for axis, is_known in zip("XYZ", channels[0].volume.axesCalibrated, strict=True)
        ]
        sizes = [
            voxel_length(size, "um") if is_known else None
            for size, is_known in zip(file.voxel_size(), known, strict=True)
        ]
        names = tuple(each.channel.name for each in channels)
    axes = axes_named(["c" if axis == "S" else axis for axis in source.axes]) or ""
    return Image(source, name, axes, three(sizes[::-1]), channel_names=names if "S" not in source.axes else ())
