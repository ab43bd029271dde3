"""BigDataViewer: an XML file, and its voxels in HDF5 or N5. Setups that differ only by channel form one scene."""

import os
import re
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

from bigseg.errors import BigsegError
from bigseg.geometry import Spacing, three
from bigseg.io.folder import Folder
from bigseg.io.image import Image, Source
from bigseg.io.locations import folder_at
from bigseg.io.readers.levels import level_number
from bigseg.io.readers.nodes import read_json
from bigseg.io.readers.scenes import pick_scene
from bigseg.io.selection import Selection
from bigseg.io.sources import Stacked, blaming
from bigseg.io.units import voxel_length
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.wording import option

_MOST_TIMES = 10**6


def open_store(store: Folder, name: str, selection: Selection) -> Image:
    """Through the XML file beside it, which alone has the voxel size."""
    xml = store.parent / f"{store.name.rpartition('.')[0]}.xml"
    if not os.path.isfile(xml.path):
        raise BigsegError(
            f"{name} is BigDataViewer's, but {xml.name} is not beside it. Choose an array with {option('dataset')}."
        )
    return open_image(xml, name, selection)


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    with blaming(name):
        root = ElementTree.parse(location.path).getroot()
        if (loader := root.find("SequenceDescription/ImageLoader")) is None:
            raise ValueError("it describes no BigDataViewer image")
        paths = (loader.findtext(tag) for tag in ("hdf5", "n5", "Url"))
        if (path := next(filter(None, paths), None)) is None:
            raise BigsegError(f"{name} uses the loader {loader.get('format')}; bigseg reads those for HDF5 and N5.")
        store = folder_at(os.path.join(location.parent.path, root.findtext("BasePath", "."), path.strip()))
        if not os.path.exists(store.path):
            raise BigsegError(f"{name} refers to {store}, which does not exist.")

        scenes: dict[str, list[ElementTree.Element]] = {}
        for setup in root.iterfind("SequenceDescription/ViewSetups/ViewSetup"):
            traits = [f"{each.tag} {each.text}" for each in setup.iterfind("attributes/*") if each.tag != "channel"]
            scenes.setdefault(", ".join([*traits, f"size {setup.findtext('size')}"]), []).append(setup)
        setups = list(scenes.values())[pick_scene(name, list(scenes), selection.scene)]
        times, ids = _times(root), [int(setup.findtext("id", "")) for setup in setups]
        # A view that was not recorded at some time points is listed as missing there.
        missing = root.iterfind("SequenceDescription/MissingViews/MissingView")
        skipped = {int(view.attrib["timepoint"]) for view in missing if int(view.attrib["setup"]) in ids}
        if not (times := [time for time in times if time not in skipped]):
            raise BigsegError(f"{name} has no time point with all the channels of this scene.")
        level = level_number(selection)
        factors = _factors(store, ids[0], level, name) if level else None
        source = Stacked(store, (len(times), len(ids)), partial(_view, store, times, ids, level))
        sizes, unit = setups[0].findtext("voxelSize/size", "0 0 0").split(), setups[0].findtext("voxelSize/unit")
        channels = tuple(setup.findtext("name", "") for setup in setups)
        voxel_size = three(voxel_length(size, unit) for size in sizes[::-1])
        numbers = None if times == list(range(len(times))) else tuple(times)
        image = Image(source, name, "tczyx", voxel_size, channel_names=channels, times=numbers)
        return _binned(image, factors) if factors else image


def _factors(store: Folder, setup: int, level: int, name: str) -> Spacing:
    """How many voxels of the full resolution one voxel of the level spans."""
    if os.path.isdir(store.path):
        listed = (read_json(store / f"setup{setup}", "attributes.json") or {}).get("downsamplingFactors", [[1, 1, 1]])
    else:
        from bigseg.io.readers.hdf5_arrays import open_file

        with open_file(store) as file:
            listed = file[f"s{setup:02d}/resolutions"][:]
    if level >= len(listed):
        raise BigsegError(f"{name} has no level {level}; it has 0..{len(listed) - 1}.")
    return three(map(float, listed[level][::-1]))


def _binned(image: Image, factors: Spacing) -> Image:
    """A level's voxel is the mean of those that it covers, and so lies at their centre."""
    sizes = three(size and size * factor for size, factor in zip(image.voxel_size, factors, strict=True))
    origin = three((size or 1) * (factor - 1) / (2 * factor) for size, factor in zip(sizes, factors, strict=True))
    return replace(image, voxel_size=sizes, origin=origin, binning=factors)


def _times(root: ElementTree.Element) -> list[int]:
    """A range, or a pattern such as 0-10:2,15."""
    listed = root.find("SequenceDescription/Timepoints")
    assert listed is not None, "it lists no time points"
    pattern = listed.findtext("integerpattern") or f"{listed.findtext('first')}-{listed.findtext('last')}"
    spans = [
        range(int(a), int(b or a) + 1, int(step or 1))
        for a, b, step in re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", pattern)
    ]
    if not 0 < sum(map(len, spans)) <= _MOST_TIMES:
        raise ValueError(f"it claims the time points {pattern[:40]}")
    return sorted({time for span in spans for time in span})


def _view(store: Folder, times: list[int], setups: list[int], level: int, number: int) -> Source:
    time, setup = times[number // len(setups)], setups[number % len(setups)]
    if os.path.isdir(store.path):
        return ZarrArray(store / f"setup{setup}/timepoint{time}/s{level}", "n5")
    from bigseg.io.readers.hdf5_arrays import pixels_of_bdv

    return pixels_of_bdv(store, f"t{time:05d}/s{setup:02d}/{level}/cells")
