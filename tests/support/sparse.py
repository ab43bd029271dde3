"""Huge OME-Zarr images that store only one box."""

import numpy as np

from bigseg.io.locations import folder_at
from bigseg.io.writers.ome_zarr import Description, create_level, write_group

TERAVOXEL = (4096, 16384, 16384)


def write_sparse(path, voxels, corner, voxel_size, is_labels, shape=TERAVOXEL):
    """Each level of the pyramid has the first voxel of each group. `corner` is a multiple of the coarsest step."""
    folder, description = folder_at(path), Description("zyx", shape, voxel_size, is_labels=is_labels)
    for number, level in enumerate(description.levels):
        part = voxels[tuple(slice(None, None, step) for step in level.scale)]
        start = np.floor_divide(corner, level.scale)
        region = tuple(map(slice, start.tolist(), (start + part.shape).tolist()))
        create_level(folder / str(number), description, level, voxels.dtype).write(region, np.ascontiguousarray(part))
    write_group(folder, "sparse", description, {})
