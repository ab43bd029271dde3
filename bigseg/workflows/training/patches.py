"""Draws augmented patches from volumes of any size. A patch depends on its seed alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from bigseg.geometry import Box, Spacing, Triple, plus, three, triple
from bigseg.io.volume import Volume
from bigseg.kernels.backend.arrays import trimmed
from bigseg.methods.learned.base import Recipe
from bigseg.networks.base import resized
from bigseg.simulations.artefacts import Artefact
from bigseg.workflows.training.coverage import Coverage

_TRIES, _LEAST_TISSUE, _EMPTY_SHARE = 20, 0.1, 0.1
_UNKNOWN = -1
_SAMPLES, _SAMPLE_SIDE = 16, 128
_WARP, _WARP_SPACING = 1.5, 24  # the deviation of the elastic displacements and the distance between them, in voxels


@dataclass(frozen=True)
class Example:
    """A `region` of an image and its labels. The network sees (value − `offset`) / `spread`."""

    image: Volume
    labels: Volume
    region: Box
    spacing: Spacing
    offset: float
    spread: float
    brightest: float
    coverage: Coverage | None = None  # unless all cells are labelled


@dataclass(frozen=True)
class Sampler:
    examples: Sequence[Example]
    recipe: Recipe
    patch: Triple
    voxel_size: Spacing  # the model's
    diameter: float
    artefacts: Sequence[Artefact] = ()

    def batch(self, size: int, *seed: int) -> tuple[torch.Tensor, torch.Tensor]:
        images, targets = zip(*(self._draw(np.random.default_rng([*seed, n])) for n in range(size)), strict=True)
        return torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(targets).astype(np.float32))

    def _draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.array([example.region.size for example in self.examples], float)
        example = self.examples[rng.choice(len(sizes), p=sizes / sizes.sum())]
        # The patch's axes are these of the volume.
        turns = self.recipe.pixels_per_cell and min(example.region.shape) > 1
        axes = rng.permutation(3) if turns else np.r_[0, 1 + rng.permutation(2)]
        voxel_size = np.array(self.voxel_size)[axes]
        context = np.ceil(self.diameter / 2 / voxel_size * self.recipe.needs_context).astype(int)
        context = np.where(np.equal(self.patch, 1), 0, np.clip(context, 4, 48))
        shape = triple(self.patch + 2 * context)
        extent = np.where(np.equal(shape, 1), 1, np.rint(shape * voxel_size / np.array(example.spacing)[axes]))
        inner = np.maximum(1, np.rint(extent * self.patch / shape))
        sides, margin = (triple(each[np.argsort(axes)]) for each in (inner, (extent - inner) / 2))
        box, labels = self._place(example, sides, margin, rng)
        ids, labels = np.unique(labels, return_inverse=True)
        labels = np.where(ids == 0, 0, np.arange(1, len(ids) + 1)).astype(np.float32)[labels]
        if example.coverage:
            labels[~example.coverage.known(_mirrored(example.image, example.region, box), labels)] = _UNKNOWN
        pair = [
            torch.from_numpy(each.transpose(axes).copy())[None, None]
            for each in (self._image(example, box, rng), labels)
        ]
        pair = [resized(pair[0], shape), resized(pair[1], shape, "nearest-exact")]
        pair = _warped(pair[0], pair[1], rng) if self.recipe.is_elastic else pair
        flips = tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
        image, labels = (np.flip(each[0, 0].numpy(), flips) for each in pair)
        targets = self.recipe.targets(labels.clip(0).astype(np.int32), three(voxel_size), self.diameter)
        if example.coverage:
            targets = np.where(labels == _UNKNOWN, np.nan, targets)
        return trimmed(image, context), trimmed(targets, [0, *context])

    def _place(
        self, example: Example, inner: Triple, margin: Triple, rng: np.random.Generator
    ) -> tuple[Box, np.ndarray]:
        """Mostly where there are cells, but now and then anywhere, so that the network learns the medium too."""
        takes_any, fullest = rng.random() < _EMPTY_SHARE, -1
        for _ in range(_TRIES):
            start = example.region.start + rng.integers(np.maximum(np.subtract(example.region.shape, inner), 0) + 1)
            box = Box(triple(start), plus(start, inner)).grown(margin)
            labels = _mirrored(example.labels, example.region, box)
            if (tissue := int(np.count_nonzero(labels))) > fullest:
                best, fullest = (box, labels), tissue
            if takes_any or tissue >= _LEAST_TISSUE * labels.size:
                break
        return best

    def _image(self, example: Example, box: Box, rng: np.random.Generator) -> np.ndarray:
        if (choice := int(rng.integers(len(self.artefacts) + 1))) == len(self.artefacts):
            voxels = _mirrored(example.image, example.region, box)
        else:
            own = {"seed": int(rng.integers(2**31)), "white": example.brightest}
            artefact = self.artefacts[choice].model_copy(update=own)
            voxels = _mirrored(example.image, example.region, box.grown(artefact.halo))
            voxels = artefact.apply(voxels, Box.whole(box.shape), box.shape, 0)
        return (voxels.astype(np.float32) - example.offset) / np.float32(example.spread)


def sample_boxes(shape: Triple) -> list[Box]:
    side, rng = np.minimum(shape, _SAMPLE_SIDE), np.random.default_rng(0)
    starts = [triple(map(rng.integers, shape - side + 1)) for _ in range(_SAMPLES)]
    return [Box(start, plus(start, side)) for start in dict.fromkeys(starts)]


def sampled_chords(labels: Volume) -> np.ndarray | None:
    """Of the cells in a few boxes, along each axis, in voxels. It is infinite along an axis that crosses no border."""
    inside, crossings = 0, np.zeros(3)
    for block in map(labels.read, sample_boxes(labels.shape)):
        inside += int(np.count_nonzero(block))
        for axis in range(3):
            lines = block.swapaxes(0, axis)
            crossings[axis] += np.count_nonzero((lines[1:] != lines[:-1]) & (lines[1:] != 0))
    with np.errstate(divide="ignore"):
        return inside / crossings if crossings.any() else None


def sampled_diameter(labels: Volume, spacing: Spacing) -> float | None:
    """A ball's mean chord is two thirds of its diameter."""
    chords = sampled_chords(labels)
    return None if chords is None else 1.5 / (1 / (chords * spacing))[np.greater(labels.shape, 1)].mean()


def _mirrored(volume: Volume, region: Box, box: Box) -> np.ndarray:
    """Nothing beyond the region is read, so that training never sees what is held out."""
    inside = box & region
    widths = zip(np.subtract(inside.start, box.start), np.subtract(box.stop, inside.stop), strict=True)
    return np.pad(volume.read(inside), list(widths), "symmetric")


def _warped(image: torch.Tensor, labels: torch.Tensor, rng: np.random.Generator) -> list[torch.Tensor]:
    shape = np.array(image.shape[2:])
    coarse = rng.normal(0, _WARP, (3, *(shape // _WARP_SPACING + 2))) * (2 / shape[::-1, None, None, None])
    shifts = resized(torch.from_numpy(coarse[None]).float(), triple(shape)).movedim(1, -1)
    grid = functional.affine_grid(torch.eye(3, 4)[None], list(image.shape), align_corners=False) + shifts
    return [
        functional.grid_sample(volume, grid, mode, "reflection", align_corners=False)
        for volume, mode in ((image, "bilinear"), (labels, "nearest"))
    ]
