"""Zeiss CZI. A scene's tiles are put together by the library."""

from itertools import product
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import PlaneSource, opened
from bigseg.io.units import voxel_length

_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}


class CziArray(PlaneSource):
    """`part` is the scene or None, and the position along any further axes, such as views."""

    def __init__(self, location: Folder, scene: int | None, further: dict[str, int]) -> None:
        super().__init__(location, czi.CziReader, (scene, further))
        with self.opened() as file:
            bounds, kinds = file.total_bounding_box, set(file.pixel_types.values())
            self.starts = [bounds[axis][0] for axis in "TCZ"]
            box = (
                file.total_bounding_rectangle_no_pyramid
                if scene is None
                else file.scenes_bounding_rectangle_no_pyramid[scene]
            )
            self.rectangle, self.is_colour = tuple(box), any(kind.startswith("Bgr") for kind in kinds)
            shape = (*(bounds[axis][1] - bounds[axis][0] for axis in "TCZ"), box.h, box.w)
            self.describe(
                shape + (3,) * self.is_colour, np.result_type(*(_TYPES[kind] for kind in kinds)), 2 + self.is_colour
            )

    def plane(self, index: tuple[int, ...]) -> np.ndarray:
        position = {axis: start + at for axis, start, at in zip("TCZ", self.starts, index, strict=True)}
        with self.opened() as file:
            return file.read(roi=self.rectangle, plane=position | self.part[1], scene=self.part[0])[..., ::-1]


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with opened(location, czi.CziReader) as file:
        further = {axis: range(*span) for axis, span in file.total_bounding_box.items() if axis not in "TCZYX"}
        places = product(sorted(file.scenes_bounding_rectangle) or [None], *further.values())
        scenes = [(scene, dict(zip(further, rest, strict=True))) for scene, *rest in places]
        described = [
            " ".join(f"{axis}={at}" for axis, at in {"S": scene or 0, **rest}.items()) for scene, rest in scenes
        ]
        source, xml = CziArray(location, *scenes[pick_scene(name, described, selection.scene)]), file.raw_metadata
        root: Any = ElementTree.fromstring(xml)
    sizes = three(
        voxel_length(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), "m") for axis in "ZYX"
    )
    names = tuple(
        each.get("Name", "") for each in root.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
    )
    if source.is_colour:
        return Image(source, name, "t?zyxc", sizes)
    return Image(
        source, name, "tczyx", sizes, channel_names=names if any(names) and len(names) == source.shape[1] else ()
    )
