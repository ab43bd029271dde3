"""Finds which objects surround each connected part of a block's background."""

import numpy as np

from bigseg.geometry import Box, Triple
from bigseg.kernels.backend.arrays import Array, namespace, to_host
from bigseg.kernels.backend.jit import Kernel, atomic_min, row_start, thread, threads
from bigseg.kernels.backend.table import Table
from bigseg.kernels.labelling.runs import interior

_NONE = np.uint64(2**64 - 1)
_ONE = np.uint64(1)
_NO_FACE = -1


def enclosures(padded: Array, runs: Table, parts: int, box: Box, volume_shape: Triple) -> tuple[np.ndarray, np.ndarray]:
    """For each part: whether it is open, and else the one object that it touches in this block, or 0 for none.

    A part is open if it touches two objects or the volume's border; a single slice has no top and bottom. `padded`
    holds the labels with a halo of one voxel, and `runs` have the `length` and the part, as `node`, of each run.
    """
    xp = namespace(padded)
    faces = [
        at if size > 1 and is_outer else _NO_FACE
        for start, stop, size in zip(box.start, box.stop, volume_shape, strict=True)
        for at, is_outer in ((0, start == 0), (stop - start - 1, stop == size))
    ]
    lengths, nodes = xp.asarray(runs.length), xp.asarray(runs.node)
    # Both are minima: of the labels less one, so that 0 wraps around and never counts, and of their complements.
    below, complement = xp.full(parts, _NONE), xp.full(parts, _NONE)
    codes, stops = padded.view(f"u{padded.itemsize}"), xp.cumsum(lengths, dtype=np.int32)
    _touch(codes, stops, lengths, nodes, below, complement, xp.asarray(faces), len(runs), *interior(padded)[1:])
    lowest, highest = to_host(below) + _ONE, ~to_host(complement)
    is_open = lowest != highest
    return is_open, highest * ~is_open


@Kernel
def _touch(
    labels: Array, stops: Array, lengths: Array, nodes: Array, below: Array, complement: Array, faces: Array,
    count: int, height: int, width: int, plane_stride: int, row_stride: int, first: int,
) -> None:  # fmt: skip
    for run in range(thread(), count, threads()):
        node = nodes[run]
        if node < 0:
            continue
        lowest, highest = below[node] + _ONE, ~complement[node]
        if (lowest != 0) & (min(lowest, highest) != highest):  # On the GPU, `<` takes uint64 for signed.
            continue  # It is open already, as the medium soon is.
        length = np.int64(lengths[run])
        row = (stops[run] - length) // width
        z, x = row // height, stops[run] - length - row * width
        y, at = row - z * height, first + row_start(row, height, plane_stride, row_stride) + x
        before, after = np.uint64(labels[at - 1]), np.uint64(labels[at + length])
        least, most = min(before - _ONE, after - _ONE), max(before, after)
        for side in range(4):
            beside = at + (2 * (side & 1) - 1) * (row_stride if side < 2 else plane_stride)
            for step in range(length):
                label = np.uint64(labels[beside + step])
                least, most = min(least, label - _ONE), max(most, label)
        is_outer = (z == faces[0]) | (z == faces[1]) | (y == faces[2]) | (y == faces[3])
        if is_outer | (x == faces[4]) | (x + length - 1 == faces[5]):
            least, most = np.uint64(0), _NONE
        atomic_min(below, node, least)
        atomic_min(complement, node, ~most)
