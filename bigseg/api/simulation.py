import os
from typing import Any

import numpy as np

from bigseg.api.results import Path, Product, returning_xarray
from bigseg.errors import BigsegError
from bigseg.io.image import Image
from bigseg.io.ome_writer import Description
from bigseg.runtime.execution import Execution
from bigseg.runtime.output import Output
from bigseg.runtime.plan import Plan, Step, Tiling
from bigseg.runtime.session import session_for
from bigseg.simulations.base import Simulation


@returning_xarray
def simulate(
    simulation: Simulation, folder: Path | None = None, *, overwrite: bool = False, client: Any = None, **options: Any
) -> tuple[Image, ...] | Plan:
    """Returns an image and its true labels, and writes them to `folder` as image.zarr and truth.zarr if it is given."""
    if not isinstance(simulation, Simulation):
        raise BigsegError(f"Give a simulation, such as bigseg.Tissue(shape=(64, 256, 256)), not {simulation!r}.")
    parts = ("image", "truth")
    products = [_product(simulation, part) for part in parts]
    outputs = [None if folder is None else Output(f"{os.fspath(folder)}/{part}.zarr", overwrite) for part in parts]
    with session_for(execution := Execution(**options), client) as session:
        if execution.dry_run:
            return products[0].job(outputs[0], session).plan().then(products[1].job(outputs[1], session).plan())
        if (last := outputs[-1]) and not last.was_interrupted():
            last.require_replaceable()
        return products[0].make(outputs[0], session, keep_if_same=True), products[1].make(outputs[1], session)


def _product(simulation: Simulation, part: str) -> Product:
    def cost(tiling: Tiling) -> list[Step]:
        block = tiling.padded_block(simulation.halo)
        return [Step((), 0, memory=20 * block, largest_array=block)]

    make = getattr(simulation, part)
    description = Description("zyx", simulation.shape, simulation.voxel_size, is_labels=part == "truth")
    dtype: np.dtype = make(simulation.shape, "cpu").dtype
    operation = f"simulate {simulation.name} {part}"
    return Product(
        operation, simulation.model_dump(), [], description, dtype, cost, lambda run: [make(run.block, run.device)]
    )
