import os
from typing import Any

import numpy as np

from bigseg.api.results import Path, Product, returning_xarray
from bigseg.errors import BigsegError
from bigseg.io.image import Image
from bigseg.io.ome_writer import Description
from bigseg.io.opening import open_whole
from bigseg.io.selection import Selection
from bigseg.runtime.execution import Execution
from bigseg.runtime.plan import Plan, Step, Tiling
from bigseg.simulations.base import Simulation


@returning_xarray
def simulate(
    simulation: Simulation, folder: Path | None = None, *, overwrite: bool = False, client: Any = None, **options: Any
) -> tuple[Image, ...] | Plan:
    """Returns an image and its true labels, and writes them to `folder` as image.zarr and truth.zarr if it is given."""
    if not isinstance(simulation, Simulation):
        raise BigsegError(f"Give a simulation, such as bigseg.Tissue(shape=(64, 256, 256)), not {simulation!r}.")
    execution = Execution(**options)
    products = [_product(simulation, part) for part in ("image", "truth")]
    places = [None if folder is None else f"{os.fspath(folder).rstrip('/')}/{part}.zarr" for part in ("image", "truth")]
    jobs = [product.job(place, overwrite, execution, client) for product, place in zip(products, places, strict=True)]
    if execution.dry_run:
        return jobs[0].plan().then(jobs[1].plan())
    # An image that is there already is kept only if it is the first half of this very command.
    first, second = (job.output for job in jobs)
    is_half_done = bool(first and second and first.holds(jobs[0].identify()) and not second.place.exists())
    if second and not second.was_interrupted():
        second.require_replaceable()
    image = (
        open_whole(places[0], Selection())
        if is_half_done
        else products[0].make(places[0], overwrite, execution, client)
    )
    truth = products[1].make(places[1], overwrite, execution, client)
    assert isinstance(image, Image) and isinstance(truth, Image)
    return image, truth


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
