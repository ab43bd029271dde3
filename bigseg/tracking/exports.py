"""Tracks for other programs: labels whose ids are the tracks, GEFF, and the Cell Tracking Challenge's folder."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bigseg.geometry import Box, Grid
from bigseg.io.intervals import Interval
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.editing.relabelling import relabel
from bigseg.log import log
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Records, Sections
from bigseg.tracking.choice import NONE
from bigseg.tracking.faults import FALSE
from bigseg.tracking.movie import frames_of
from bigseg.tracking.tables import holders

_SLAB = 2**26  # voxels of a TIFF that are read at a time
LABELS = "labels.zarr"  # in a folder of results


class Relabelling:
    """Keeps in scratch what each label of each time point becomes."""

    def __init__(self, run: Run) -> None:
        self._run, self._tables = run, dict[int, Records]()

    def add(self, objects: Table) -> None:
        held = holders(objects, objects)
        objects = objects.only("frame", "time_point", "label").having(track=held.track, segment=held.segment)
        sections = {str(frame.time_point[0]): frame[np.argsort(frame.label)] for frame in frames_of(objects)}
        self._tables |= dict.fromkeys(map(int, sections), self._run.share("tracks", sections))

    def close(self) -> None:
        pass

    def volumes(self, labels: Sequence[Volume], column: str, dtype: type) -> list[Volume]:
        """The labels of each time point, with the ids of the column `track` or `segment`."""
        return [_Relabelled(each, self._tables.get(n), str(n), column, dtype) for n, each in enumerate(labels)]


class _Relabelled(Volume):
    def __init__(self, labels: Volume, tables: Records | None, section: str, column: str, dtype: type) -> None:
        self.labels, self.shape, self.dtype = labels, labels.shape, np.dtype(dtype)
        self.tables, self.section, self.column = tables, section, column

    def read(self, box: Box) -> np.ndarray:
        if self.tables is None:
            return np.zeros(box.shape, self.dtype)
        table = self.tables[0][self.section]
        ids = getattr(table, self.column).astype(self.dtype)
        return relabel(self.labels.read(box), table.label, ids, keep_others=False)

    def is_zero(self, box: Box) -> bool:
        return self.tables is None or self.labels.is_zero(box)


class Challenge:
    """res_track.txt and a TIFF per time point. The format has no gaps, so a track goes on as its own only child."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._list, self._segments = folder, folder / "res_track.txt", 0
        self._list.write_bytes(b"")

    def add(self, objects: Table) -> None:
        last = objects[objects.ends_segment & (objects.fault < FALSE)]
        with self._list.open("a") as file:
            np.savetxt(file, np.c_[last.segment, last.segment_start, last.time_point, last.segment_before], "%d")
        self._segments += len(last)

    def close(self) -> None:
        pass

    def write_masks(self, run: Run, relabelling: Relabelling, labels: Sequence[Volume]) -> None:
        fits = self._segments <= np.iinfo(np.uint16).max
        if not fits:
            log.warning(f"The challenge's 16 bits cannot hold {self._segments:,} tracks, so its masks have 32.")
        volumes = relabelling.volumes(labels, "segment", np.uint16 if fits else np.uint32)
        digits = max(3, len(str(len(volumes) - 1)))
        paths = [self._folder / f"mask{number:0{digits}d}.tif" for number in range(len(volumes))]
        run.map("masks", partial(_write_mask, volumes, paths), paths, seal=partial(_size_of, paths))


def _write_mask(volumes: list[Volume], paths: list[Path], index: int) -> Sections:
    import tifffile

    volume = volumes[index]
    depth, height, width = volume.shape

    def planes() -> Iterator[np.ndarray]:
        for slab in Grid(volume.shape, (max(1, _SLAB // (height * width)), height, width)):
            yield from volume.read(slab)

    shape, axes = (volume.shape, "ZYX") if depth > 1 else ((height, width), "YX")
    is_big = depth * height * width * volume.dtype.itemsize >= 2**32
    options = {"photometric": "minisblack", "compression": "zlib", "bigtiff": is_big, "metadata": {"axes": axes}}
    tifffile.imwrite(paths[index], planes(), shape=shape, dtype=volume.dtype, **options)  # type: ignore[arg-type]
    return {"seal": _size_of(paths, index)}


def _size_of(paths: list[Path], index: int) -> int:
    return paths[index].stat().st_size if paths[index].exists() else 0


class Geff:
    """The library writes the first objects and the metadata. Later objects are appended to its arrays."""

    def __init__(self, path: Path, interval: Interval | None, is_in_um: bool, labels: str | None) -> None:
        self._path, self._interval, self._is_in_um, self._labels = path, interval, is_in_um, labels
        self._extremes: list[np.ndarray] = []

    def add(self, objects: Table) -> None:
        import zarr

        nodes = objects[objects.fault < FALSE]
        if not len(nodes):
            return
        linked = nodes[nodes.predecessor != NONE]
        coordinates = np.c_[nodes.time, nodes.position]
        properties = dict(zip("tzyx", coordinates.T, strict=True))
        properties |= {name: vars(nodes)[name] for name in ("track", "lineage", "volume") if name in vars(nodes)}
        edges = np.c_[linked.predecessor, linked.id]
        if self._extremes:
            arrays = {f"nodes/props/{name}/values": values for name, values in properties.items()}
            arrays |= {"nodes/ids": nodes.id, "edges/ids": edges, "edges/props/confidence/values": linked.confidence}
            for name, values in arrays.items():
                zarr.open_array(self._path / name).append(values)
        else:
            self._begin(nodes.id, properties, edges, linked.confidence)
        self._extremes += [coordinates.min(axis=0), coordinates.max(axis=0)]

    def close(self) -> None:
        from geff import GeffMetadata

        metadata = GeffMetadata.read(self._path)
        for axis, values in zip(metadata.axes or (), np.transpose(self._extremes), strict=True):
            axis.min, axis.max = float(values.min()), float(values.max())
        metadata.write(self._path)

    def _begin(self, ids: np.ndarray, nodes: dict[str, np.ndarray], edges: np.ndarray, confidence: np.ndarray) -> None:
        import zarr
        from geff.core_io import write_arrays
        from geff_spec import Axis, GeffMetadata, RelatedObject

        scale = {"scale": self._interval.length, "scaled_unit": self._interval.unit} if self._interval else {}
        space = [Axis(name=name, type="space", unit="micrometer" if self._is_in_um else "pixel") for name in "zyx"]
        related = self._labels and [RelatedObject(type="labels", path=f"../{self._labels}", label_prop="track")]
        metadata = GeffMetadata(
            directed=True,
            axes=[Axis(name="t", type="time", unit="frame", **scale), *space],
            node_props_metadata={},
            edge_props_metadata={},
            track_node_props={"tracklet": "track", "lineage": "lineage"},
            related_objects=related or None,
        )
        properties = {name: {"values": values, "missing": None} for name, values in nodes.items()}
        links = {"confidence": {"values": confidence, "missing": None}}
        write_arrays(self._path, ids, properties, edges, links, metadata, overwrite=True)  # type: ignore[arg-type]
        if not len(edges):  # The chunks follow the first rows, and a chunk of none cannot take more.
            for name, empty in (("edges/ids", edges), ("edges/props/confidence/values", confidence)):
                chunks = (len(ids), *empty.shape[1:])
                zarr.open_group(self._path).create_array(name, data=empty, chunks=chunks, overwrite=True)
