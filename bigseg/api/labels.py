"""Opens label volumes, with the image that they belong to, and finds their background."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.image import Image
from bigseg.io.opening import open_image, open_whole
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.log import log
from bigseg.metrics.conventions import follows_mars_convention
from bigseg.ops.labels import Foreground, WholeNumbers


def open_aligned(labels: dict[str, Any], image: Any, selection: Selection) -> tuple[list[Image], Image | None]:
    """`labels` are by the names that messages use. With an image, channel, scene and dataset choose within that.

    An input may be the chosen region or time point already, as after `segment` with the same options. All get the
    first voxel size that any has.
    """
    uncut, opened = selection.model_copy(update={"roi": None, "time": None}), []
    for name, data in labels.items():
        own = uncut if image is None else Selection(voxel_size=selection.voxel_size)
        whole = _open_with_what_applies(data, own, name, len(labels) > 1)
        own = own.model_copy(update={"channel": None}) if len(labels) > 1 and whole.size_of("c") == 1 else own
        if image is not None and len(selection.axes or "") == len(whole.source.shape):
            own = own.model_copy(update={"axes": selection.axes})
        opened.append(own.apply(whole).single_channel())
    opened += [] if image is None else [open_image(image, uncut)]
    largest = max(opened, key=lambda each: np.prod(each.volume_shape))
    is_timed = any(each.size_of("t") > 1 for each in opened)
    cut = [_cut_unless_done(each, largest, is_timed, selection) for each in opened]
    for each, before in zip(cut, opened, strict=True):
        if (each.size_of("t"), each.volume_shape) != (cut[0].size_of("t"), cut[0].volume_shape):
            raise BigsegError(
                f"The shapes differ: {opened[0].name} is {opened[0].shape} and {before.name} is {before.shape}."
            )
    cut = with_shared_scale(cut)
    return cut[: len(labels)], None if image is None else cut[-1]


def with_shared_scale(images: list[Image]) -> list[Image]:
    """Those without a voxel size get that of the first which has one."""
    scaled = next((each for each in images if any(each.voxel_size)), images[0])
    scale: dict[str, Any] = {"voxel_size": scaled.voxel_size, "origin": scaled.origin}
    return [each if any(each.voxel_size) else replace(each, **scale) for each in images]


def _open_with_what_applies(data: Any, selection: Selection, name: str, is_one_of_several: bool) -> Image:
    """A scene or a dataset may be meant for another of the inputs, if this one holds a single image."""
    try:
        return open_whole(data, selection, name)
    except BigsegError:
        if is_one_of_several and (selection.scene or selection.dataset):
            with suppress(BigsegError):
                return open_whole(data, Selection(), name)
        raise


def _cut_unless_done(image: Image, largest: Image, is_timed: bool, selection: Selection) -> Image:
    time = None if is_timed and image.size_of("t") == 1 else selection.time
    return Selection(roi=selection.roi if image.volume_shape == largest.volume_shape else None, time=time).apply(image)


def background_of(image: Image, given: int | None, option: str, *counts: np.ndarray) -> int:
    """`counts` are those of `follows_mars_convention`."""
    if given is not None or (image.provenance or {}).get("numbered") or not follows_mars_convention(*counts):
        return given or 0
    log.warning(
        f"Label 1 of {image.name} is taken for the background, as in files from MARS. {option} 0 makes it an object."
    )
    return 1


def label_volume(image: Image, frame: tuple[int, ...], background: int = 0) -> Volume:
    return Foreground(WholeNumbers(image.volume(frame), image.name), background)
