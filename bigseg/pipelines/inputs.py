"""Opens what the user passed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bigseg.errors import BigsegError
from bigseg.io.alignment import Alignment, Overlay
from bigseg.io.image import Image
from bigseg.io.masked import filled, without_mask
from bigseg.io.opening import open_beside, open_whole
from bigseg.io.selection import PLACE_OPTIONS, Selection
from bigseg.io.volume import Volume
from bigseg.log import log
from bigseg.ops.blockwise import Finite
from bigseg.ops.stack import Stack
from bigseg.ops.staging import staged
from bigseg.ops.volumes.mask import Intersection, Mask
from bigseg.runtime.run import Run
from bigseg.wording import option


def open_uncut(data: Any, selection: Selection, name: str = "the image") -> tuple[Image, Image | None]:
    """The chosen channel of all of an image, as its file places it, and the mask of a masked array."""
    uncut = selection.without_place()
    image, mask = without_mask(open_whole(data, uncut, name))
    return uncut.apply(image), mask and uncut.apply(mask)


def open_overlaid(data: Any, selection: Selection, name: str) -> Image:
    """A mask or seeds. The channel that `selection` chooses is the image's, so they must have only one."""
    image = Selection().apply(filled(open_beside(data, selection, name)))
    if (count := image.size_of("c")) > 1:
        raise BigsegError(
            f"{image.name} has {count} channels, but {name} must have one. "
            f"Save the one that you mean by itself, with convert and {option('channel')}."
        )
    return image


def open_masked(
    image: Any, mask: Any, selection: Selection, keeps_channels: bool = False
) -> tuple[Image, "MaskInput | None"]:
    """The chosen part of one channel, and what `mask` and the image's own mask leave of it."""
    whole, own_mask = open_uncut(image, selection)
    cutting = Selection(**selection.model_dump(include=set(PLACE_OPTIONS)))
    source = cutting.apply(whole) if keeps_channels else cutting.apply(whole).single_channel()
    own_mask = own_mask and own_mask.narrowed("c", slice(0, 1))
    if mask is None and own_mask is None:
        return source, None
    return source, MaskInput.among(Alignment([whole], selection), [mask, own_mask])


@dataclass(frozen=True)
class MaskInput:
    """The masks of a job, each at its own place and resolution. A voxel counts where none of them is 0."""

    overlays: list[Overlay]

    @staticmethod
    def among(alignment: Alignment, masks: Sequence[Any]) -> "MaskInput | None":
        """Places the masks that are not None among aligned images."""
        opened = (open_overlaid(mask, alignment.selection, "the mask") for mask in masks if mask is not None)
        overlays = [alignment.overlay(mask) for mask in opened]
        return MaskInput(overlays) if overlays else None

    @property
    def images(self) -> list[Image]:
        return [overlay.image for overlay in self.overlays]

    def volumes(self, run: Run) -> list[Volume]:
        """One for each time point."""
        masks = [map(Mask, overlay.volumes(staged(run, overlay.image))) for overlay in self.overlays]
        return [now[0] if len(now) == 1 else Intersection(now) for now in zip(*masks, strict=True)]


def mask_volumes(run: Run, mask: MaskInput | None, frames: int) -> Sequence[Volume | None]:
    return mask.volumes(run) if mask else [None] * frames


def stack_of(image: Image, frame: tuple[int, ...], mask: Volume | None = None) -> Stack:
    return Stack(Finite(image.volume(frame), image.name), image.voxel_size, mask)


def note_missing_voxel_size(image: Image) -> None:
    if not any(image.voxel_size):
        remedy = f"{option('voxel_size')} gives one."
        log.warning(f"No voxel size is known for {image.name}, so lengths are in voxels. {remedy}")
