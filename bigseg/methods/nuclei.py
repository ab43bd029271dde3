from collections.abc import Callable
from dataclasses import replace
from math import pi, prod
from typing import Self

import numpy as np

from bigseg.geometry import Box, Spacing, Triple, plus, three, triple
from bigseg.io.volume import Volume
from bigseg.kernels.arrays import Array, weighted_quantile
from bigseg.kernels.components import ON_EDGE
from bigseg.kernels.contrast import HALF, RADIUS, WHITE, BlobContrast, BlobHeight, lower_half, upper_half
from bigseg.kernels.flood import VOXELS
from bigseg.kernels.morphology import box_maximum
from bigseg.kernels.structure import blob_diameter, blurred, noise_of
from bigseg.methods.automatic import Automatic, binning
from bigseg.methods.base import Stack
from bigseg.ops.blockwise import Filtered, filter_cost
from bigseg.ops.flood import UNSMOOTHED, flood_cost, flood_minima
from bigseg.ops.numbering import Labels, at_least, number, numbering_cost
from bigseg.ops.rescaled import Cropped, coarser, finer
from bigseg.ops.sample import Sample, sample_cost
from bigseg.ops.slices import holes_cost, pieces_of_background
from bigseg.ops.staging import stored, stored_cost
from bigseg.options import NonNegative, Positive
from bigseg.runtime.plan import Step, Tiling
from bigseg.runtime.run import Run

_ENOUGH_VOXELS = 14  # across a nucleus
_TRIAL = 5, 9, 9  # diameters
_LARGEST_TRIAL = 2**23  # voxels
_SMALLEST, _LARGEST_HOLE = 0.05, 0.25  # of a typical nucleus's volume, and of its diameter squared


class Nuclei(Automatic):
    """Nuclei, dim and bright, with no tuning: a local threshold, and a watershed of its shape to split them.

    It prints and stores the settings that it chose. The labels are the same at any block size.
    """

    name = "nuclei"

    elongation: Positive | None = None
    """How much longer a nucleus looks along Z than within a slice. Default: estimated."""
    faintest: Positive | None = None
    """By how many grey levels a nucleus must exceed its surroundings. Default: estimated."""
    neck: NonNegative = 0.05
    """Nuclei are split at a neck that is this share of a typical radius narrower. Raise it if single ones are split."""
    min_size: NonNegative | None = None
    """Smaller nuclei, in µm³, become background. Default: a twentieth of a typical one."""

    def estimated(self, run: Run, stack: Stack, sample: Sample) -> Self:
        """A first guess segments a small part of the image, whose nuclei are then measured."""
        pixel = np.sqrt(stack.spacing[1] * stack.spacing[2])
        guess = self.with_defaults(diameter=pixel * blob_diameter(sample.planes), elongation=1)
        assert guess.diameter
        method = self.with_greys(sample, guess.diameter / pixel / 16)
        part = guess._part_around(stack, sample)
        if not (self.diameter and self.elongation):
            found = method.with_defaults(diameter=guess.diameter, elongation=1)._with_faintest(part).label(run, part)
            sizes = _measured(found.read(Box.whole(found.shape)), stack.spacing) if found.count else (guess.diameter, 1)
            method = method.with_defaults(diameter=min(sizes[0], 1.5 * guess.diameter), elongation=sizes[1])
        return method._with_faintest(part)

    def label(self, run: Run, stack: Stack) -> Labels:
        voxels, (step, contrast) = self._voxels(stack), self._contrast(stack)
        height, shape = BlobHeight(contrast.diameter), stack.image.shape

        def view(kernel: Callable[..., Array], dtype: type, *sources: Volume, halo: Triple = (0, 0, 0)) -> Volume:
            return Filtered(sources, kernel, halo, run.block, run.device if any(halo) else "cpu", dtype)

        blobs = stored(run, "contrast", view(contrast, np.uint32, coarser(stack.image, step), halo=contrast.halo))
        largest = _LARGEST_HOLE * contrast.diameter[1] * contrast.diameter[2]
        holes = pieces_of_background(
            run,
            view(_is_inside, bool, blobs),
            lambda gaps: (gaps.sums[:, VOXELS] < largest) & (gaps.sums[:, ON_EDGE] == 0),
        )
        hills = stored(run, "height", view(height, np.uint32, blobs, holes, halo=height.halo))
        hills = finer(hills, step, shape, run.block, run.device)
        inside = view(_is_inside, bool, hills, *([stack.mask] if stack.mask else []))
        pits = Filtered([hills], _upside_down, (0, 0, 0), run.block, "cpu", np.uint16, keeps_zeros=False)
        regions = flood_minima(run, "flood", pits, inside, UNSMOOTHED, self.neck * RADIUS, 6)
        typical = pi / 6 * prod(side or 1.5 for side in voxels)
        smallest = _SMALLEST * typical if self.min_size is None else stack.voxels_in(self.min_size)
        return number(run, regions, lambda table: at_least(smallest, table) & (table.floor >> 16 < HALF))

    def cost(self, tiling: Tiling, stack: Stack) -> list[Step]:
        widest: Spacing = three(2.0 * _ENOUGH_VOXELS * (side > 1) for side in tiling.shape)
        contrast = filter_cost(tiling, BlobContrast(widest, 0, 1, 1).halo, 20, max(4, stack.image.dtype.itemsize))
        return [
            *sample_cost(tiling, stack.image.dtype),
            stored_cost("contrast", tiling, np.dtype(np.uint32), contrast),
            *holes_cost(tiling),
            stored_cost("height", tiling, np.dtype(np.uint32), filter_cost(tiling, BlobHeight(widest).halo, 24, 8)),
            *flood_cost(
                "flood", tiling, np.dtype(np.uint16), UNSMOOTHED.halo, filter_cost(tiling, UNSMOOTHED.halo, 40, 4)
            ),
            *numbering_cost(tiling),
        ]

    def _voxels(self, stack: Stack) -> Spacing:
        """Across a typical nucleus."""
        assert self.diameter and self.elongation
        z, y, x = stack.in_voxels(self.diameter / 4)
        return 4 * z * self.elongation, 4 * y, 4 * x

    def _contrast(self, stack: Stack) -> tuple[Triple, BlobContrast]:
        assert self.black is not None and self.white is not None
        step, diameter = binning(self._voxels(stack), _ENOUGH_VOXELS)
        return step, BlobContrast(diameter, self.black, self.white, self.faintest or 0)

    def _part_around(self, stack: Stack, sample: Sample) -> Stack:
        """A few nuclei wide, around the brightest blob of the clearest slice."""
        shape, voxels = np.array(stack.image.shape), np.array(self._voxels(stack))
        sides = np.minimum(shape, np.maximum(np.ceil(voxels * _TRIAL), 16))
        sides = np.ceil(sides * min(1, _LARGEST_TRIAL / sides.prod()) ** (1 / 3))
        plane = blurred(sample.planes[:1], min(voxels[2] / 3, 16))
        start = np.clip(
            np.add(sample.first.start, np.unravel_index(plane.argmax(), plane.shape)) - sides // 2, 0, shape - sides
        )
        box = Box(triple(start), plus(start, sides))
        return replace(stack, image=Cropped(stack.image, box), mask=stack.mask and Cropped(stack.mask, box))

    def _with_faintest(self, part: Stack) -> Self:
        """Well above the noise; and above the haze, unless that would lose nuclei an eighth as clear as the best."""
        step, contrast = self._contrast(part)
        small = coarser(part.image, step)
        voxels = small.read_padded(Box.whole(small.shape).grown(contrast.blob_halo))
        blobs = contrast.blobs(voxels)[1] * ((contrast.white - contrast.black) / WHITE / 64)
        best, reach = np.percentile(blobs, 99.9), triple(contrast.diameter)
        is_quiet = box_maximum(np.pad(blobs, np.c_[reach, reach], "edge"), reach) < best / 8
        haze = 19 * np.percentile(np.abs(blobs[is_quiet] if is_quiet.mean() > 0.03 else blobs), 25)
        averaged = np.prod(np.maximum(1, 2 * np.sqrt(pi) * np.array(contrast.diameter) * (0.7, 1, 1) / 6))
        noise = noise_of(voxels[len(voxels) // 2][None]) / np.sqrt(averaged)
        least = max(min(5 * noise, best / 2), (contrast.white - contrast.black) / WHITE)
        return self.with_defaults(faintest=max(np.clip(haze, 0.04 * best, 0.12 * best), least))


def _is_inside(values: Array, mask: Array = True) -> Array:
    return (lower_half(values) > HALF) & mask


def _upside_down(values: Array) -> Array:
    return ~upper_half(values)


def _measured(labels: np.ndarray, spacing: Spacing) -> tuple[float, float]:
    """The diameter and the elongation. Fused nuclei are likelier than split ones, so a smaller one is typical."""
    where = np.nonzero(labels)
    nucleus = labels[where] - 1
    sizes = np.bincount(nucleus)
    z, y, x = (
        size * np.sqrt(np.bincount(nucleus, at**2) / sizes - (np.bincount(nucleus, at) / sizes) ** 2 + 1 / 12)
        for at, size in zip(where, spacing, strict=True)
    )

    # The threshold cuts a little inside the edge.
    width = 1.15 * weighted_quantile(4.3 * np.sqrt(y * x), 0.35, sizes ** (2 / 3))
    is_cut = len(labels) * spacing[0] < 6 * weighted_quantile(z, 0.5, sizes ** (2 / 3))
    return width, 1.0 if is_cut else float(
        np.clip(weighted_quantile(z / np.sqrt(y * x), 0.5, sizes ** (2 / 3)), 0.15, 5)
    )
