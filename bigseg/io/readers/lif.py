"""Leica LIF. Each series, and each tile of a tile scan, is a scene."""

import logging

import liffile
import numpy as np

from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import Image, axes_named
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import PlaneSource, opened
from bigseg.io.units import voxel_length

logging.getLogger("liffile").setLevel(logging.CRITICAL)
_TILES = "M"


class LifArray(PlaneSource):
    def __init__(self, location: Folder, series: int, tile: int) -> None:
        super().__init__(location, liffile.LifFile, (series, tile))
        with self.opened() as file:
            image = file.images[series]
            self.axes = [axis for axis in image.dims if axis != _TILES]
            self.describe(tuple(image.sizes[axis] for axis in self.axes), image.dtype, 2 + (image.dims[-1] == "S"))
            block = image.memory_block
            if block.size < image.nbytes or block.offset + block.size > self.stamp[0]:
                raise ValueError("it ends before its voxels do")

    def plane(self, index: tuple[int, ...]) -> np.ndarray:
        with self.opened() as file:
            image = file.images[self.part[0]]
            tile = {_TILES: self.part[1]} if _TILES in image.dims else {}
            return image.frame(**dict(zip(self.axes, index, strict=False)), **tile)


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with opened(location, liffile.LifFile) as file:
        scenes = [
            (series, tile)
            for series, image in enumerate(file.images)
            for tile in range(min(image.sizes.get(_TILES, 1), 10**5))
        ]
        described = [f"{file.images[series].name} {file.images[series].shape}" for series, _ in scenes]
        source = LifArray(location, *scenes[pick_scene(name, described, selection.scene)])
        dimensions = {
            each.get("DimID"): each
            for each in file.images[source.part[0]].xml_element.iterfind("Data/Image/ImageDescription/Dimensions/*")
        }
        sizes = []
        for dimension in map(dimensions.get, "321"):
            # A length runs from the first voxel's centre to the last one's.
            steps = int(dimension.get("NumberOfElements")) - 1 if dimension is not None else 0
            sizes.append(
                voxel_length(float(dimension.get("Length")) / steps, dimension.get("Unit"))
                if steps and dimension is not None
                else None
            )
    axes = axes_named(["c" if axis in ("S", "λ") else axis for axis in source.axes]) or "?" * len(source.axes)
    return Image(source, name, axes, three(sizes))
