"""Opens what the user passed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bigseg.errors import BigsegError
from bigseg.geometry import Box, Triple
from bigseg.io.image import Image
from bigseg.io.opening import open_image
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.log import log
from bigseg.methods.base import Stack
from bigseg.ops.blockwise import Finite
from bigseg.ops.mask import Mask
from bigseg.ops.staging import staged
from bigseg.runtime.run import Run


@dataclass(frozen=True)
class MaskInput:
    """A mask spans the image as it was passed, at any resolution, whatever region of that is then chosen."""

    image: Image
    full_shape: Triple
    region: Box

    @staticmethod
    def open(data: Any, masked: Any, selection: Selection) -> "MaskInput | None":
        if data is None:
            return None
        whole = open_image(masked, selection.model_copy(update={"roi": None, "time": None}))
        mask = open_image(data, Selection(), "the mask").single_channel()
        if mask.size_of("t") > 1:
            if mask.size_of("t") != whole.size_of("t"):
                raise BigsegError(
                    f"{mask.name} has {mask.size_of('t')} time points, and {whole.name} {whole.size_of('t')}."
                )
            mask = Selection(time=selection.time).apply(mask)
        return MaskInput(mask, whole.volume_shape, selection.region(whole))

    def volumes(self, run: Run, frames: int) -> list[Volume]:
        image = staged(run, self.image)
        volumes: list[Volume] = [Mask(image.volume(frame), self.full_shape, self.region) for frame in image.frames]
        return volumes * (frames // len(volumes))


def mask_volumes(run: Run, mask: MaskInput | None, frames: int) -> Sequence[Volume | None]:
    return mask.volumes(run, frames) if mask else [None] * frames


def stack_of(image: Image, frame: tuple[int, ...], mask: Volume | None = None) -> Stack:
    return Stack(Finite(image.volume(frame), image.name), image.voxel_size, mask)


def note_missing_voxel_size(image: Image) -> None:
    if not any(image.voxel_size):
        log.warning(f"No voxel size is known for {image.name}, so lengths are in voxels. --voxel-size gives one.")
