"""A folder or a glob of files, in the order of the numbers in their names."""

import glob
import logging
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from threading import get_ident

from bigseg.errors import BigsegError
from bigseg.geometry import three
from bigseg.io.folder import Folder
from bigseg.io.image import UNKNOWN_AXIS, Image, Source
from bigseg.io.locations import folder_at
from bigseg.io.readers.registry import read_with, reader_by_suffix
from bigseg.io.readers.scenes import SCENE, WhichAxis, pick_scene, with_few_axes
from bigseg.io.readers.series_names import AMBIGUOUS, Series, commonest_kind, series_of
from bigseg.io.readers.views import Subset
from bigseg.io.selection import Selection
from bigseg.io.sources import Stacked
from bigseg.log import log
from bigseg.wording import option

_SAME_SIZE = 1e-3  # Programs round a voxel size in different ways.
_CHALLENGE_RESULTS = re.compile(r"(.*_)?(RES|ERR_SEG)")


@dataclass(frozen=True)
class _Parts:
    """Opens the files of a series, by their number."""

    reader: str
    root: Folder
    files: list[str]
    selection: Selection

    def image(self, number: int) -> Image:
        """Without the axes of length 1, since the names may number those."""
        image = read_with(self.reader, self.root / self.files[number], self.files[number], self.selection)
        sizes = list(zip(image.stored_axes, image.source.shape, strict=True))
        if not (idle := [index for index, (axis, size) in enumerate(sizes) if size == 1 and axis not in "yx"]):
            return image
        axes = "".join(axis for index, (axis, _) in enumerate(sizes) if index not in idle)
        return replace(image, source=Subset(image.source, dict.fromkeys(idle, 0)), stored_axes=axes)

    def quietly(self, number: int) -> Image:
        """A file is opened for each read, and what there is to say of it is said once."""

        def is_another_threads(record: logging.LogRecord) -> bool:
            return record.thread != thread

        thread = get_ident()
        log.addFilter(is_another_threads)
        try:
            return self.image(number)
        finally:
            log.removeFilter(is_another_threads)

    def __call__(self, number: int) -> Source:
        return self.quietly(number).source


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    root, reader, files = _found(location, name)
    if reader == "tiff" and (member := _member_of_a_set(root, files, name)):
        return read_with(reader, member, name, selection)
    series = series_of(files, name)
    _note_strays(series.strays, name)
    first_scene = Selection(dataset=selection.dataset, channel=selection.channel, scene=0)
    inner = _Parts(reader, root, series.files, first_scene).quietly(0).stored_axes
    is_named_by_user = len(selection.axes or "") == len(series.counters) + len(inner)
    if "t" in inner:
        # Numbered files that each hold a time-lapse are recordings of their own.
        counters = [
            replace(each, axis=SCENE) if each.axis in (UNKNOWN_AXIS, AMBIGUOUS) else each for each in series.counters
        ]
        series = replace(series, counters=counters)
    if not is_named_by_user and any(counter.axis == SCENE for counter in series.counters):
        series, selection = _chosen_scene(series, name, selection), selection.model_copy(update={"scene": None})
    if len(series.files) == 1:
        image = read_with(reader, root / series.files[0], name, selection)
        return image if image.size_of("t") > 1 or series.time is None else replace(image, times=(series.time,))
    return _stacked(series, inner, _Parts(reader, root, series.files, selection), name)


def _stacked(series: Series, inner: str, parts: _Parts, name: str) -> Image:
    """`inner` are the axes within a file."""
    root, selection = parts.root, parts.selection
    axes = _axes(series, inner, root, name, selection)
    series = replace(
        series, counters=[replace(each, axis=axis) for each, axis in zip(series.counters, axes, strict=False)]
    )

    within = Selection(dataset=selection.dataset, scene=selection.scene)
    parts = replace(parts, files=series.in_raster_order(name), selection=within)
    first = _agreed([parts.image(number) for number in range(len(parts.files))], name, selection)
    source = Stacked(root, tuple(len(each.numbers) for each in series.counters), parts)
    names = () if "c" in axes[: len(series.counters)] else first.channel_names
    image = replace(first, source=source, name=name, stored_axes=axes, channel_names=names, provenance=None)
    if "t" not in inner:
        image = replace(image, times=_times(series, name))
    return image if selection.axes else with_few_axes(image)


def _found(location: Folder, name: str) -> tuple[Folder, str, list[str]]:
    """The folder, the reader and the files. Beside TIFF files, those of other formats are previews or the like."""
    if os.path.isdir(location.path):
        root, found = location, location.entries()
    else:
        root = folder_at(os.path.dirname(re.split(r"[*?\[]", location.path)[0]))
        found = sorted(os.path.relpath(path, root.path) for path in glob.glob(location.path))
    visible = [file for file in found if not os.path.basename(file).startswith(".")]
    readers = {file: reader_by_suffix(file) for file in visible if not file.lower().endswith((".xml", ".ome"))}
    counts = Counter(filter(None, readers.values()))
    if not counts:
        raise BigsegError(f"{name} is no Zarr or N5 array or group, and holds no TIFF files or other images.")
    (reader, count), *others = counts.most_common()
    if counts["tiff"] > 1 or counts["tiff"] == count:
        reader = "tiff"
    elif others:
        examples = (next(file for file in readers if readers[file] == each) for each in (reader, others[0][0]))
        raise BigsegError(
            f"{name} holds several formats, such as {' and '.join(examples)}. Choose with a glob in quotes."
        )
    return root, reader, [file for file in readers if readers[file] == reader]


def _member_of_a_set(root: Folder, files: list[str], name: str) -> Folder | None:
    """A file whose own metadata says how the files belong together, as in OME-TIFF."""
    from bigseg.io.readers.tiff import files_in_set

    usual = commonest_kind(files)
    paths = files_in_set(root / usual[0])
    if len(paths) == 1:
        return None
    outside = [file for file in files if os.path.realpath((root / file).path) not in paths]
    if other := next((file for file in outside if file in usual), None):
        files_in_set(root / other)  # which tells if it is left out for being damaged
        raise BigsegError(
            f"{name} holds several sets of files, such as those of {usual[0]} and {other}. Give one file."
        )
    _note_strays(outside, name)
    return root / usual[0]


def _note_strays(files: list[str], name: str) -> None:
    if files:
        log.warning(f"Not part of the series in {name}: {', '.join(files)[:200]}")


def _chosen_scene(series: Series, name: str, selection: Selection) -> Series:
    keys = zip(*(counter.values for counter in series.counters if counter.axis == SCENE), strict=True)
    examples = dict(reversed(list(zip(keys, series.files, strict=True))))
    scenes = sorted(examples)
    return series.along(SCENE, scenes[pick_scene(name, [examples[scene] for scene in scenes], selection.scene)])


def _axes(series: Series, inner: str, root: Folder, name: str, selection: Selection) -> str:
    """Those of the counters, and then those within a file."""
    axes = "".join(counter.axis for counter in series.counters) + inner
    if len(selection.axes or "") == len(axes):
        return selection.axes or axes
    if AMBIGUOUS in axes and "z" not in axes and "t" not in axes:
        if not (_CHALLENGE_RESULTS.fullmatch(root.name) or root.read("res_track.txt") is not None):
            choices = (option("axes", axes.replace(AMBIGUOUS, axis).upper()) for axis in "tz")
            raise WhichAxis(
                f"Names such as {series.files[0]} in {name} may number time points or slices. "
                f"Say which, with {' or '.join(choices)}, or put t or z before the numbers."
            )
        return axes.replace(AMBIGUOUS, "t")
    outer = axes[: len(series.counters)].replace(AMBIGUOUS, UNKNOWN_AXIS)
    if outer.count(UNKNOWN_AXIS) == 1:
        # Numbered planes are a stack, and numbered stacks a time-lapse.
        outer = outer.replace(UNKNOWN_AXIS, "t" if "z" in axes else "z")
    return outer + inner


def _times(series: Series, name: str) -> tuple[int, ...] | None:
    counter = next((each for each in series.counters if each.axis == "t"), None)
    if counter is None:
        return None if series.time is None else (series.time,)
    if not counter.is_whole:
        return None
    if len(counter.numbers) > 1 and (gap := counter.first_gap()):
        log.warning(f"{name} lacks some time points, such as {gap[1]}. The others keep their numbers.")
    return tuple(map(int, counter.numbers))


def _agreed(images: list[Image], name: str, selection: Selection) -> Image:
    """One of the images, with the voxel size that all which state one agree on."""
    kinds = [f"{image.source.dtype.name} {image.source.shape} {image.stored_axes.upper()}" for image in images]
    usual = Counter(kinds).most_common(1)[0][0]
    for image, kind in zip(images, kinds, strict=True):
        if kind != usual:
            raise BigsegError(f"{image.name} in {name} is {kind}; the others are {usual}.")

    typical = next((image for image in images if any(image.voxel_size)), images[0])
    sizes = list(typical.voxel_size)
    for index, axis in enumerate("ZYX"):
        stated = {image.name: size for image in images if (size := image.voxel_size[index])}
        if stated and not selection.voxel_size:
            sizes[index] = first = next(iter(stated.values()))
            _require_same(
                stated, _SAME_SIZE * first, name, f"voxel size along {axis}, in µm", f" Give {option('voxel_size')}."
            )
        # Slices differ in their depth, as they should.
        if axis.lower() in typical.stored_axes:
            placed = [image for image in images if image.is_placed]
            half_voxel = (sizes[index] or 1) / 2
            _require_same({each.name: each.origin[index] for each in placed}, half_voxel, name, f"origin along {axis}")
            _require_same({each.name: each.direction[index] for each in placed}, 0, name, f"direction along {axis}")
    return replace(typical, voxel_size=three(sizes))


def _require_same(values: dict[str, float], tolerance: float, name: str, what: str, advice: str = "") -> None:
    """`values` are by file."""
    first = next(iter(values), "")
    for file, value in values.items():
        if abs(value - values[first]) > tolerance:
            raise BigsegError(
                f"The files in {name} differ in their {what}: {first} has {values[first]:g} and "
                f"{file} {value:g}.{advice}"
            )
