import pytest
from support import snapshot

import bigseg

METHOD = bigseg.Mars(h=4, sigma=0.5)


@pytest.fixture(scope="session")
def tissue(tmp_path_factory):
    """An image of 32 tiles, the arguments that segment it, and the files of an undisturbed run."""
    folder = tmp_path_factory.mktemp("tissue")
    bigseg.simulate(bigseg.Tissue(shape=(136, 390, 390)), folder)
    bigseg.segment(folder / "image.zarr", METHOD, folder / "cells.zarr", device="cpu")

    class Tissue:
        image, truth, cells = (folder / f"{name}.zarr" for name in ("image", "truth", "cells"))
        method, files = METHOD, snapshot(cells)
        without_block = ("segment", "mars", image, "out.zarr", "--h", 4, "--sigma", 0.5, "--device", "cpu")
        arguments = (*without_block, "--block", "128,128,128")

    return Tissue
