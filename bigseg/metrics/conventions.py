"""Which id is a label file's background."""

import numpy as np

from bigseg.kernels.overlap import add_overlaps
from bigseg.kernels.table import Table

_MOST_ZEROS = 0.01  # of the volume


def follows_mars_convention(side: str, everywhere: Table, on_border: Table) -> bool:
    """Whether 0 is all but absent and 1 is the surrounding medium, rather than one cell among others."""
    ids, objects = np.unique(getattr(everywhere, side), return_inverse=True)
    sizes = np.bincount(objects, everywhere.voxels)
    medium, cells = sizes[ids == 1].sum(), sizes[(ids != 0) & (ids != 1)]
    if not (medium and len(cells)) or sizes[ids == 0].sum() > _MOST_ZEROS * sizes.sum():
        return False
    border_ids = getattr(on_border, side)
    share = on_border.voxels[border_ids == 1].sum() / max(1, on_border.voxels[border_ids != 0].sum())
    dwarfs_the_cells = len(cells) >= 5 and medium >= 3 * cells.max()
    return bool(share >= 0.9 or (share >= 0.15 and dwarfs_the_cells))


def with_background(table: Table, side: str, background: int) -> Table:
    """The table with the id `background` turned into 0, which is never an object."""
    ids = getattr(table, side)
    return add_overlaps([table.having(**{side: ids * (ids != background)})]) if background else table
