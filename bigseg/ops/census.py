"""A few counts of a label volume, which are enough to tell a mask from labels and to find their background."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from bigseg.kernels.measure.groups import distinct

KNOWN_IDS = 6


class Census(TypedDict):
    ids: np.ndarray  # the lowest KNOWN_IDS besides 0
    voxels: int
    labelled: int  # voxels that are not 0
    ones: int  # voxels that are 1
    labelled_on_border: int
    ones_on_border: int


class Border(NamedTuple):
    """The voxels on the faces of a volume. One on an edge counts for each of its faces."""

    labelled: int = 0
    ones: int = 0


def border_of(faces: Iterable[np.ndarray]) -> Border:
    labelled = ones = 0
    for face in map(np.ascontiguousarray, faces):
        if count := int(np.count_nonzero(face)):
            labelled, ones = labelled + count, ones + int(np.count_nonzero(face == 1))
    return Border(labelled, ones)


def add_borders(borders: Sequence[Border]) -> Border:
    return Border(*map(sum, zip(*borders, strict=True)))


def census_of(labels: np.ndarray, voxels: np.ndarray, border: Border) -> Census:
    """From the `voxels` that each of the `labels` has. A label may come several times."""
    total = int(voxels.sum())
    return Census(
        ids=_lowest(labels),
        voxels=total,
        labelled=total - int(voxels[labels == 0].sum()),
        ones=int(voxels[labels == 1].sum()),
        labelled_on_border=border.labelled,
        ones_on_border=border.ones,
    )


def add_censuses(censuses: Sequence[Census]) -> Census:
    return Census(
        ids=_lowest(np.concatenate([each["ids"] for each in censuses])),
        voxels=sum(each["voxels"] for each in censuses),
        labelled=sum(each["labelled"] for each in censuses),
        ones=sum(each["ones"] for each in censuses),
        labelled_on_border=sum(each["labelled_on_border"] for each in censuses),
        ones_on_border=sum(each["ones_on_border"] for each in censuses),
    )


def _lowest(ids: np.ndarray) -> np.ndarray:
    return distinct(ids[ids != 0])[:KNOWN_IDS]


NO_CENSUS = Census(ids=np.empty(0, int), voxels=0, labelled=0, ones=0, labelled_on_border=0, ones_on_border=0)
