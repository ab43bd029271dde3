"""INR and INR.gz, which the MARS tools write. Lengths are taken to be µm, as those tools have them."""

import gzip
import re
from math import prod
from typing import Any

import numpy as np

from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.selection import Selection, pick_scene
from bigseg.io.sources import PlaneSource
from bigseg.io.units import voxel_length

_KINDS = {"unsigned fixed": "u", "signed fixed": "i", "float": "f"}
_END = b"##}\n"


def _open(path: str) -> Any:
    return (gzip.open if path.lower().endswith(".gz") else open)(path, "rb")


class InrArray(PlaneSource):
    def __init__(self, location: Folder) -> None:
        super().__init__(location, _open)
        with self.opened() as file:
            file.seek(0)
            head, end, _ = file.read(2**16).partition(_END)
            if not (head.startswith(b"#INRIMAGE") and end):
                raise ValueError("it has no INR header")
            self.header = dict(re.findall(r"^(\w+)\s*=\s*(.*?)\s*$", head.decode("latin-1"), re.MULTILINE))
            self.offset, self.is_stream = len(head + end), isinstance(file, gzip.GzipFile)
            shape = tuple(int(self.header.get(f"{axis}DIM", 1)) for axis in "ZYXV")
            order = ">" if self.header.get("CPU") in ("sun", "sgi") else "<"
            dtype = f"{order}{_KINDS[self.header['TYPE']]}{int(self.header['PIXSIZE'].split()[0]) // 8}"
            self.describe(shape[: 3 + (shape[3] > 1)], dtype, 2 + (shape[3] > 1))
            self.grain = self.grain if self.is_stream else None
            self._require_size(self.offset + prod(shape) * self.dtype.itemsize)

    def _require_size(self, size: int) -> None:
        # gzip ends with the length modulo 2³², or with 0 if it was written in blocks.
        ending = self.location.parent.read(self.location.name, slice(self.stamp[0] - 4, self.stamp[0])) or b""
        if int.from_bytes(ending, "little") not in (size % 2**32, 0) if self.is_stream else self.stamp[0] < size:
            raise ValueError(f"it does not hold the {size:,} bytes that its header promises")

    def plane(self, index: tuple[int, ...]) -> np.ndarray:
        if not self.is_stream:
            return self.mapped_plane(self.offset, index)
        size = prod(self.shape[1:]) * self.dtype.itemsize
        with self.opened() as file:
            file.seek(self.offset + index[0] * size)
            data = file.read(size)
            if index[0] == self.shape[0] - 1:
                file.read(1)  # which has gzip verify its checksum
        return np.frombuffer(data, self.dtype)


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    pick_scene(name, [name], selection.scene)
    source = InrArray(location)
    voxel_size = three(voxel_length(source.header.get(f"V{axis}"), "um") for axis in "ZYX")
    return Image(source, name, "zyxc"[: len(source.shape)], voxel_size)
