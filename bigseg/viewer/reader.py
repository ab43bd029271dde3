"""Turns whatever bigseg reads into napari's layers, without reading more than a sample of the voxels."""

import os
from collections.abc import Callable
from typing import Any

from bigseg.errors import BigsegError
from bigseg.io.alignment import Alignment
from bigseg.io.image import Image
from bigseg.io.locations import folder_at
from bigseg.io.opening import open_beside, open_image
from bigseg.io.readers.nodes import Node
from bigseg.io.readers.scenes import WhichScene
from bigseg.io.selection import Selection
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.log import log
from bigseg.pipelines.points import is_table
from bigseg.viewer.contrast import contrast_limits
from bigseg.viewer.pyramids import levels_of, stored_levels
from bigseg.viewer.shown import KEY, Shown
from bigseg.viewer.tracks import TRACKS_TABLE, table_layer

LayerData = tuple[Any, dict[str, Any], str]  # napari's own: the data, the keywords and the kind of a layer

_CHANNEL_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue")
LABELS_STYLE = {"opacity": 0.45}


def reader_for(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """napari's hook for opening a file. Several files as one stack are left to other readers."""
    return None if isinstance(path, list) else _read_dropped


def _read_dropped(path: str) -> list[Any]:
    """A file that is dropped on the window comes without options, so the first of its scenes is shown."""
    try:
        layers = layers_of(path, Selection())
    except WhichScene as choice:
        from napari.utils.notifications import show_warning

        show_warning(f"This is the first of {len(choice.scenes)} scenes. `bigseg view --scene` opens another.")
        layers = layers_of(path, Selection(scene=0))
    return [new_layer(*each) for each in layers]


def new_layer(data: Any, keywords: dict[str, Any], kind: str) -> Any:
    """A layer of napari. Its brush is switched off on labels, since nothing would save the strokes."""
    from napari.layers import Layer

    layer = Layer.create(data, keywords, kind)
    if kind == "labels":
        layer.editable = False
        layer.events.editable.connect(_lock)
    return layer


def _lock(event: Any) -> None:
    """napari unlocks a layer when its data or the number of displayed axes changes."""
    event.source.editable = False


def layers_of(
    data: Any, selection: Selection, base: Shown | None = None, image_axes: str | None = None
) -> list[LayerData]:
    """The layers of a path, a URL or an array.

    With a `base`, a volume is taken for labels that lie on that. The axes that were given for the image, `image_axes`,
    also hold for labels that have as many.
    """
    if isinstance(data, str | os.PathLike):
        data = folder_at(data).path
        if is_table(data):
            return [table_layer(data, base)]
        if os.path.isfile(table := os.path.join(data, TRACKS_TABLE)):
            return _tracking_result(data, table, base)

    name = "the labels" if base else "the image"
    if image_axes and len(image_axes) == len(open_beside(data, Selection(axes=image_axes), name).source.shape):
        selection = Selection(axes=image_axes)
    whole = open_image(data, selection, name)
    stored = stored_levels(data, selection, whole)
    path, options = data if isinstance(data, str) else None, selection.model_dump(exclude_none=True)
    if base or _holds_labels(whole):
        whole.single_channel()
        shown = Shown(path, options, levels_of(stored, is_labels=True), _placed(whole, base))
        return [(shown.arrays(), _keywords(shown, _name(path, "labels")) | LABELS_STYLE, "labels")]

    layers = [_channel_layer(path, options, stored, index) for index in range(whole.size_of("c"))]
    for inner in _labels_inside(whole):
        layers += layers_of(inner, Selection(), layers[0][1]["metadata"][KEY])
    return layers


def _tracking_result(folder: str, table: str, base: Shown | None) -> list[LayerData]:
    labels = os.path.join(folder, "labels.zarr")
    layers = layers_of(labels, Selection(), base) if os.path.isdir(labels) else []
    return [*layers, table_layer(table, layers[0][1]["metadata"][KEY] if layers else base)]


def _channel_layer(path: str | None, options: dict[str, Any], stored: list[Image], index: int) -> LayerData:
    whole, name = stored[0], _name(path, "image")
    levels = levels_of([image.narrowed("c", slice(index, index + 1)) for image in stored], is_labels=False)
    style: dict[str, Any] = {"contrast_limits": contrast_limits(levels), "rgb": False}
    has_several = whole.size_of("c") > 1
    if has_several:
        options = options | {"channel": index}
        name = "".join(whole.channel_names[index : index + 1]) or f"{name} channel {index}"
        style |= {"colormap": _CHANNEL_COLOURS[index % len(_CHANNEL_COLOURS)], "blending": "additive"}
    shown = Shown(path, options, levels, levels[0].image, whole if has_several else None)
    return shown.arrays(), _keywords(shown, name) | style, "image"


def _keywords(shown: Shown, name: str) -> dict[str, Any]:
    return {"name": name, "metadata": {KEY: shown}} | shown.geometry()


def _name(path: str | None, otherwise: str) -> str:
    return (folder_at(path).name.partition(".")[0] or otherwise) if path else otherwise


def _holds_labels(image: Image) -> bool:
    """As `convert` decides: by what the file says or, where it says nothing, by a type that no camera gives."""
    is_wide = image.dtype.kind in "iu" and image.dtype.itemsize >= 4 and image.size_of("c") == 1
    return image.is_labels or (image.provenance or {}).get("labels", is_wide)


def _placed(labels: Image, base: Shown | None) -> Image:
    """The labels, where every command takes them to lie on their image."""
    if base is None:
        return labels
    try:
        aligned = Alignment([base.placed, labels], Selection()).stored[1]
    except BigsegError as error:
        log.warning(f"{labels.name} is shown where its own file puts it. {error}")
        return labels
    return aligned if aligned.shape == labels.shape else labels


def _labels_inside(image: Image) -> list[str]:
    """The paths of the label images that an OME-Zarr image holds."""
    if not isinstance(image.source, ZarrArray):
        return []
    group = image.source.location.parent / "labels"
    node = Node.at(group)
    return [(group / name).path for name in node.ome.get("labels", [])] if node else []
