"""The Derivatives-Sum method of Rajasekaran et al. (2016), after its MATLAB code."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf, prod, sqrt
from statistics import median_low
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from bigseg.errors import BigsegError
from bigseg.geometry import Spacing, three
from bigseg.log import log
from bigseg.methods.base import Method
from bigseg.methods.derivatives_sum.derivatives import Derivative
from bigseg.methods.derivatives_sum.nuclear_mask import Recipe, nuclear_mask
from bigseg.methods.derivatives_sum.splitters import PAPER_VOXEL, Splitter
from bigseg.methods.derivatives_sum.splitting import Sizes, split_objects
from bigseg.methods.derivatives_sum.voxel_sets import VoxelSets
from bigseg.ops.components import components
from bigseg.ops.numbering import Labels, at_least, number
from bigseg.ops.schema import Objects
from bigseg.ops.stack import Stack
from bigseg.ops.statistics import grey_step, histogram_of
from bigseg.options import Index, NonNegative, Positive
from bigseg.runtime.gpu.devices import Device, upload
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.records import Sections
from bigseg.wording import option

_PRESETS: dict[str, dict[str, Any]] = {
    "fig1": {"sigma_g": 1.5, "epsilon": 1, "kappa": 10, "iterations": 4, "denoise": "gaussian"},
    "fig3": {"sigma_g": 1.1, "epsilon": 1, "kappa": 10, "iterations": 4, "denoise": "median"},
    "fig4": {"sigma_g": 1.2, "epsilon": 2, "kappa": 50, "iterations": 5, "denoise": "both"},
    "matlab": {"sigma_g": 1.5, "epsilon": 2, "kappa": 10, "iterations": 2, "denoise": "deconvolve"},
}
# The paper's limits of 10 and 1,000 voxels, in µm³ at its voxel size.
_SPECK, _SURELY_FUSED = 10 * prod(PAPER_VOXEL), 1000 * prod(PAPER_VOXEL)
_LARGEST_MASS = 30_000  # µm³
_PAPER_PIXELS = 8  # across a nucleus
_FINEST_ZOOM = 16
_ROUNDING = 1e-9  # A limit that is a whole number of voxels must not be lost to rounding.


class DerivativesSum(Method):
    """Dense nuclei: a mask from derivatives cuts them apart within slices, and a splitter parts those still fused.

    Nuclei are numbered in the order of their first voxels. The labels are the same at any block size.

    Examples
    --------
    >>> nuclei = bigseg.segment("nuclei.tif", bigseg.DerivativesSum(split="none"))
    >>> nuclei.shape
    (24, 40, 40)
    """

    name = "derivatives-sum"

    split: Literal["gmm", "kmeans", "watershed", "none"] = "gmm"
    """How fused nuclei are split."""
    scale: Positive = 1.0
    """The nuclei's diameter as a multiple of the paper's, about 6 µm. Every length of the method follows it."""
    preset: Literal["fig1", "fig3", "fig4", "matlab"] = "fig3"
    """The paper's settings, for those of the next five options that are not given."""
    denoise: Literal["gaussian", "median", "deconvolve", "both"] | None = None
    """What follows the Gaussian: nothing (gaussian), median, deconvolve, or both."""
    kappa: Positive | None = None
    """The diffusion's edge height, in grey levels. The preset's is scaled with an image that was scaled."""
    iterations: Annotated[Index, Field(le=100)] | None = None
    """The number of steps of the diffusion."""
    sigma_g: Annotated[float, Field(ge=0.3, le=10)] | None = None
    """The derivatives' smoothing, in the paper's pixels of 0.691 µm."""
    epsilon: NonNegative | None = None
    """The weight of the Hessian's determinant, which cuts at saddles."""
    alpha: NonNegative = 1.0
    """The weight of the gradient."""
    beta: NonNegative = 1.0
    """The weight of the Laplacian."""
    gamma: Annotated[float, Field(ge=-10, le=10)] = 1.0
    """The mask's offset."""
    delta: Positive = 1.0
    """The mask's width."""
    floor: NonNegative | None = None
    """The least threshold of a slice, in grey levels. Default: above the noise. The paper has 0."""
    fused_above: float = 0.1
    """The paper's n: objects this many standard deviations above the mean volume go to the splitter."""
    max_size: Positive | None = None
    """A fused mass of more µm³ stays whole, and is reported. Default: 30,000 × scale³."""

    def segment(self, run: Run, stack: Stack) -> Labels:
        recipe = self._scaled_recipe(run, stack)
        foreground = nuclear_mask(run, stack.image, stack.mask, recipe, self.floor)
        objects = components(run, foreground, stack.mask)
        speck = _SPECK / prod(self._spacing(stack)) * (1 + _ROUNDING)
        if self.split == "none":
            return number(run, objects, partial(at_least, np.floor(speck) + 1))
        split = partial(_split, self.split, self._spacing(stack), stack.image.shape[0] == 1, run.device)
        return number(run, split_objects(run, objects, self._sizes(run, stack, objects, speck), split))

    def _sizes(self, run: Run, stack: Stack, objects: Objects, speck: float) -> Sizes:
        """Objects count as fused from some standard deviations above the mean size of the usual ones."""
        surely_fused = _SURELY_FUSED / prod(self._spacing(stack)) * (1 - _ROUNDING)
        largest = self._largest(stack)
        census = run.map("sizes", partial(_census, objects, speck, surely_fused, largest), objects.tiles)
        sums = run.fold("sizes sum", census, partial(np.sum, axis=0), assume=np.zeros(4, int))
        count, total, squares, masses = sums.tolist()
        if masses:
            limit = f"{option('max_size')}, {largest:,.0f} voxels"
            log.warning(f"{masses:,} fused mass(es) above {limit}, were left whole.")
        deviation = sqrt((count * squares - total**2) / (count * (count - 1))) if count > 1 else 0
        fused = total / count + self.fused_above * deviation if count else inf
        return Sizes(speck, min(fused, surely_fused), largest)

    def settled(self, run: Run, stacks: Sequence[Stack]) -> "DerivativesSum":
        """The thresholds stay those of each slice, as the method has them."""
        recipes = run.each(partial(self._scaled_recipe, run), stacks)
        return self.model_copy(update={"kappa": median_low(recipe.kappa for recipe in recipes)})

    def _scaled_recipe(self, run: Run, stack: Stack) -> Recipe:
        recipe = self._recipe(stack)
        if self.kappa is not None:
            return recipe
        return replace(recipe, kappa=recipe.kappa * grey_step(histogram_of(run, stack.image, stack.mask)))

    def _spacing(self, stack: Stack) -> Spacing:
        """In µm of a tissue whose nuclei have the paper's size. Voxels of unknown size count as the paper's pixels."""
        spacing = np.multiply(stack.spacing, 1 if any(stack.voxel_size) else PAPER_VOXEL[1]) / self.scale
        return three([PAPER_VOXEL[0] if stack.image.shape[0] == 1 else spacing[0], *spacing[1:]])

    def _largest(self, stack: Stack) -> float:
        return stack.voxels_in(self.max_size) if self.max_size else _LARGEST_MASS / prod(self._spacing(stack))

    def _recipe(self, stack: Stack) -> Recipe:
        chosen = _PRESETS[self.preset] | self.model_dump(exclude_none=True)
        _, y, x = (PAPER_VOXEL / self._spacing(stack)).round(6).tolist()
        if max(y, x) > _FINEST_ZOOM:
            raise BigsegError(
                f"With {option('scale', self.scale)}, nuclei span {_PAPER_PIXELS * max(y, x):.0f} pixels; the limit is "
                f"{_PAPER_PIXELS * _FINEST_ZOOM}. Check the voxel size, or segment a coarser level of the pyramid."
            )
        denoise, weights = chosen["denoise"], (self.alpha, self.beta, self.gamma, self.delta, chosen["epsilon"])
        steps = denoise in ("median", "both"), denoise in ("deconvolve", "both")
        return Recipe(Derivative(chosen["sigma_g"], (y, x)), *steps, chosen["kappa"], chosen["iterations"], weights)


def _census(objects: Objects, speck: float, surely_fused: float, largest: float, tile: int) -> Sections:
    """The number of usual objects, the sums of their sizes and of their squares, and the number of huge ones."""
    voxels = objects.owned_by(tile).voxels
    usual = voxels[(voxels > speck) & (voxels < surely_fused)]
    return {"value": np.array([len(usual), usual.sum(), usual @ usual, (voxels > largest).sum()])}


def _split(splitter: str, spacing: Spacing, is_flat: bool, device: Device, sets: VoxelSets) -> np.ndarray:
    return getattr(Splitter(spacing, is_flat, partial(upload, device=device)), splitter)(sets)
