"""Views of a label volume."""

import numpy as np

from bigseg.errors import BadVoxels
from bigseg.geometry import Box, Grid, Triple, ceil_div, minus, plus, times
from bigseg.io.volume import Volume
from bigseg.kernels.filters.downsample import first_of_each
from bigseg.kernels.labelling.faces import ONE


class WholeNumbers(Volume):
    """Label ids as integers, also where a file stores them as floats."""

    def __init__(self, source: Volume, name: str) -> None:
        self.source, self.name, self.shape = source, name, source.shape
        self.dtype = np.dtype(np.int64) if source.dtype.kind == "f" else source.dtype
        self.is_in_memory = source.is_in_memory and self.dtype == source.dtype

    def read(self, box: Box) -> np.ndarray:
        stored = self.source.read(box)
        if stored.dtype == self.dtype:
            return stored
        with np.errstate(invalid="ignore"):
            ids = stored.astype(self.dtype)
        if (wrong := ids != stored).any():
            value = stored.flat[wrong.argmax()]
            shown = "NaN" if np.isnan(value) else value
            raise BadVoxels(f"{self.name} holds {shown}, so it is no label image: ids are whole numbers below 2⁶³.")
        return ids

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(box)


class Foreground(Volume):
    """The labels with `background` turned into 0."""

    def __init__(self, source: Volume, background: int) -> None:
        self.source, self.background, self.shape, self.dtype = source, background, source.shape, source.dtype
        self.is_in_memory = source.is_in_memory and not background

    def read(self, box: Box) -> np.ndarray:
        labels = self.source.read(box)
        return labels * (labels != self.background) if self.background else labels

    def is_zero(self, box: Box) -> bool:
        return self.source.is_zero(box)


class Sampled(Volume):
    """Every `step`-th voxel. The source is read in parts of the size asked for, so memory does not follow the step."""

    def __init__(self, source: Volume, step: Triple) -> None:
        self.source, self.step, self.shape, self.dtype = source, step, ceil_div(source.shape, step), source.dtype

    def read(self, box: Box) -> np.ndarray:
        sample = np.empty(box.shape, self.dtype)
        for cell in Grid(box.shape, ceil_div(np.maximum(box.shape, 64), self.step)):
            part = cell.shifted(box.start)
            wide = Box(times(part.start, self.step), plus(times(minus(part.stop, ONE), self.step), ONE))
            sample[cell.slices] = first_of_each(self.source.read(wide), self.step)
        return sample
