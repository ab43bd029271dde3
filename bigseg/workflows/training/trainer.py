"""Trains the network of a learned pipeline on pairs of images and labels, and writes its model file."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from bigseg.cost import Cost
from bigseg.errors import BadVoxels, BigsegError
from bigseg.geometry import Box, three, triple
from bigseg.io.image import Image
from bigseg.io.volume import Volume
from bigseg.log import log
from bigseg.methods.learned.base import Learned, Recipe, normalisation
from bigseg.networks.card import Card, Depth, Width
from bigseg.ops.staging import staged
from bigseg.ops.statistics import histogram_of
from bigseg.options import Count, Index, Location, Options, Positive, VoxelSize, Window
from bigseg.pipelines.inputs import note_missing_voxel_size, stack_of
from bigseg.pipelines.labels import label_volume
from bigseg.runtime.outputs.files import ResultFile
from bigseg.runtime.run import Run
from bigseg.simulations.artefacts import ARTEFACTS
from bigseg.wording import option

if TYPE_CHECKING:
    from bigseg.networks.base import Network
    from bigseg.workflows.training.patches import Example

_HELD_OUT = 0.15
_MOST_VOXELS_IN_MEMORY = 2**27
_SECONDS_PER_STEP = 1  # roughly, on the CPU
_RIM = 0.1  # around the labelled part, in cell diameters
_THINNEST_CELL = 1.2  # its mean chord, in voxels
_Names = BeforeValidator(lambda names: names.lower().replace(",", " ").split() if isinstance(names, str) else names)


class Training(Options):
    steps: Count = 10_000
    """The number of batches to learn from. For cells and nuclei the default is 1000."""
    architecture: str | None = None
    """plantseg: residual or plain. maskrcnn: resnet101, resnet50 or resnet18. Default here and below: the paper's."""
    width: Width | None = None
    """The channels of a U-Net's first level, or of Mask R-CNN's heads."""
    levels: Depth | None = None
    """The number of resolutions in a U-Net."""
    patch: Window | None = None
    """The shape of a patch as Z,Y,X, in the model's voxels. Networks of slices take only Y and X."""
    batch: Count | None = None
    """The number of patches in a batch."""
    optimiser: Literal["adam", "sgd"] | None = None
    """How the weights are updated. sgd has a momentum of 0.9."""
    learning_rate: Positive | None = None
    """The highest learning rate, which is reached after a twentieth of the steps."""
    artefacts: Annotated[tuple[Literal["noise", "blur", "overexpose", "underexpose"], ...], _Names] = ()
    """The artefacts of `degrade` that are added to the patches, separated by commas."""
    model_voxel_size: VoxelSize | None = None
    """Z,Y,X in µm, to which all pairs are resampled. Default: the first pair's; for cellpose, a thirtieth of a cell."""
    start: Location | None = None
    """A model whose network and weights to start from."""
    background: int | None = None
    """The labels' background id, besides 0. Default: 1 in files with the MARS convention."""
    sparse: bool = False
    """Only some cells are labelled, so learn nothing from the others. Default: found out for each pair."""
    complete: bool = False
    """All cells are labelled, and whatever else is stained is background."""
    seed: Index = 0
    """Another seed gives other first weights and other patches."""


@dataclass
class Trainer:
    kind: type[Learned]
    options: Training
    sources: list[tuple[Image, Image]]  # those for training, then those for validation
    training_pairs: int

    def __post_init__(self) -> None:
        from bigseg.networks.files import Model

        options, recipe = self.options, self.kind.recipe
        if len({any(image.voxel_size) for image, _ in self.sources}) > 1:
            raise BigsegError(f"Some of the pairs have a voxel size and some have none. Give {option('voxel_size')}.")
        if options.sparse and options.complete:
            raise BigsegError(f"The labels cannot be both {option('sparse', True)} and {option('complete', True)}.")
        note_missing_voxel_size(self.sources[0][0])
        if options.architecture not in (None, *recipe.architectures):
            raise BigsegError(f"{self.kind.name} has the architectures {', '.join(recipe.architectures)}.")
        self.start = Model.open(options.start, self.kind.name) if options.start else None
        if self.start and (options.architecture or options.width or options.levels or not _can_train(self.start.card)):
            raise BigsegError(f"{option('start')} keeps its network, which must be one that bigseg can train.")
        given = options.model_dump(
            include={"width", "levels", "batch", "optimiser", "learning_rate"}, exclude_none=True
        )
        depth, height, width = options.patch or recipe.patch
        self.recipe: Recipe = replace(recipe, **given, patch=(depth if recipe.patch[0] > 1 else 1, height, width))
        self.parameters = options.model_dump() | {
            "pairs": self.training_pairs,
            "start": self.start and [self.start.digest, self.start.card.layers.model_dump(exclude_defaults=True)],
        }

    def train(self, backgrounds: list[int], file: ResultFile, plot: ResultFile, run: Run) -> Any:
        card = self._untrained_card()
        pairs = zip(self.sources, backgrounds, strict=True)
        per_pair = [self._examples(run, card, *pair, background) for pair, background in pairs]
        cost = Cost(kernel_seconds=_SECONDS_PER_STEP * self.options.steps, needs_torch=True)
        return run.decide(partial(self._fit, run, card, per_pair, file, plot), cost=cost)

    def _fit(self, run: Run, card: Card, per_pair: list[list["Example"]], file: ResultFile, plot: ResultFile) -> Any:
        import pandas

        from bigseg.networks.base import torch_device
        from bigseg.networks.files import encode
        from bigseg.reports.plots import loss_plot
        from bigseg.workflows.training.loop import Schedule, fit
        from bigseg.workflows.training.patches import Sampler

        options, recipe = self.options, self.recipe
        card = self._scaled(card, [each for pair in per_pair[: self.training_pairs] for each in pair])
        per_pair = [
            [self._covered(each, labels.name) for each in pair]
            for pair, (_, labels) in zip(per_pair, self.sources, strict=True)
        ]
        training, held_out = (
            [each for pair in part for each in pair if each.region.size]
            for part in (per_pair[: self.training_pairs], per_pair[self.training_pairs :])
        )
        if not held_out:
            training, held_out = (list(parts) for parts in zip(*map(_split, training), strict=True))
        assert card.voxel_size and card.diameter
        sampler = Sampler(held_out, recipe, self._patch(card), card.voxel_size, card.diameter)
        augmenting = replace(
            sampler, examples=training, artefacts=[kind() for kind in ARTEFACTS if kind.name in options.artefacts]
        )
        schedule = Schedule(
            options.steps, recipe.batch, recipe.optimiser, recipe.learning_rate, recipe.weight_decay, options.seed
        )
        device, threads = torch_device(run.device), min(8, run.cluster.resources.threads_per_worker)
        log.info(
            f"Training on {device}, with cells of {card.diameter:.3g} in voxels of {np.round(card.voxel_size, 3)}."
        )
        result = fit(
            partial(self._network, card), augmenting, sampler, schedule, device, threads, run.new_folder("train")
        )
        losses = pandas.DataFrame(result["losses"], columns=["step", "training", "validation"])
        plot.write(loss_plot(losses).encode())
        file.write(encode(result | {"card": card.model_dump(), "training": self.parameters}))
        log.info(f"Wrote {file.name}, and its loss curves to {plot.name}.")
        return losses

    def _untrained_card(self) -> Card:
        recipe, architecture = self.recipe, self.options.architecture or self.recipe.architectures[0]
        sizes: dict[str, Any] = {
            "method": self.kind.name,
            "width": recipe.width,
            "levels": recipe.levels,
            "normalisation": recipe.normalisation,
        }
        return self.start.card if self.start else Card(architecture=architecture, **sizes)

    def _scaled(self, card: Card, examples: list["Example"]) -> Card:
        from bigseg.workflows.training.patches import sampled_diameter

        diameters = [found for each in examples if (found := sampled_diameter(each.labels, each.spacing))]
        if not diameters:
            raise BadVoxels(f"The labels hold no cells, or too few to find. Choose their part with {option('roi')}.")
        diameter, pixels = float(np.median(diameters)), self.recipe.pixels_per_cell
        voxel_size = self.options.model_voxel_size or ((diameter / pixels,) * 3 if pixels else examples[0].spacing)
        scale = {"voxel_size": three(map(float, voxel_size)), "is_in_microns": any(self.sources[0][0].voxel_size)}
        return card.model_copy(update=scale | {"diameter": diameter})

    def _covered(self, example: "Example", name: str) -> "Example":
        """The example, which knows whether its labels leave cells out. If so, its region is the labelled part."""
        from bigseg.workflows.training.coverage import MOST_UNLABELLED, Coverage
        from bigseg.workflows.training.patches import sample_boxes, sampled_chords, sampled_diameter

        if self.options.complete:
            return example
        roi, complete = option("roi"), option("complete", True)
        if not (diameter := sampled_diameter(example.labels, example.spacing)):
            log.warning(f"{name}, or one of its time points, has no cells. It is left out, unless {complete}.")
            return replace(example, region=Box((0, 0, 0), (0, 0, 0)))
        shape = example.labels.shape
        samples = ((example.image.read(box), example.labels.read(box)) for box in sample_boxes(shape))
        coverage = Coverage.of(samples, example.spacing, diameter)
        if coverage.unlabelled <= MOST_UNLABELLED and not self.options.sparse:
            return example
        found = f"About {coverage.unlabelled:.0%} of the stained tissue has no label in {name}"
        chords = sampled_chords(example.labels)
        if chords is not None and (chords[np.greater(shape, 1)] < _THINNEST_CELL).any():
            raise BadVoxels(f"{found}, which labels single slices. Label whole cells, or choose one slice with {roi}.")
        if self.kind.name == "maskrcnn":
            raise BadVoxels(f"{found}, and maskrcnn needs all cells. Choose a part with {roi}, or say {complete}.")
        log.info(f"{found}. The network learns only from the labelled cells and the empty medium.")
        return replace(example, coverage=coverage, region=_labelled_part(example, diameter))

    def _network(self, card: Card) -> "Network":
        import torch

        from bigseg.networks.files import build

        return self.start.load(torch.device("cpu")) if self.start else build(card)

    def _patch(self, card: Card) -> tuple[int, int, int]:
        """Rounded up to what the network takes."""
        unit = (1, 32, 32) if card.method == "maskrcnn" else (2 ** (card.levels - 1),) * 3
        return triple(side if side == 1 else -(-side // n) * n for side, n in zip(self.recipe.patch, unit, strict=True))

    def _examples(self, run: Run, card: Card, image: Image, labels: Image, background: int) -> list["Example"]:
        from bigseg.workflows.training.patches import Example

        image, labels, whole = staged(run, image), staged(run, labels), Box.whole(image.volume_shape)
        fits = sum(prod(each.shape) for each, _ in self.sources) <= _MOST_VOXELS_IN_MEMORY
        examples = []
        stacks = [stack_of(image, frame) for frame in image.frames]
        histograms = run.each(lambda stack: histogram_of(run, stack.image, None), stacks)
        for stack, values, label_frame in zip(stacks, histograms, labels.frames, strict=True):
            volumes: list[Volume] = [stack.image, label_volume(labels, label_frame, background)]
            picture, ids = (volume.held(whole) if fits else volume for volume in volumes)
            brightest = float(values.values[-1] + values.width * (image.dtype.kind == "f")) or 1.0
            examples.append(Example(picture, ids, whole, stack.spacing, *normalisation(card, values), brightest))
        return examples


def _can_train(card: Card) -> bool:
    return card.architecture not in ("package", "cellpose-3") and card.layers.outputs == 1


def _labelled_part(example: "Example", diameter: float) -> Box:
    """The box around the labels, so that the end that is held out has some of them."""
    whole = example.region
    if whole.size > _MOST_VOXELS_IN_MEMORY:
        return whole
    is_labelled = example.labels.read(whole) != 0
    along = [np.flatnonzero(is_labelled.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    margin = triple(np.ceil(_RIM * diameter / np.array(example.spacing)))
    return Box(triple(each[0] for each in along), triple(each[-1] + 1 for each in along)).grown(margin) & whole


def _split(example: "Example") -> tuple["Example", "Example"]:
    """The part for training, and the end of the longest axis, for validation."""
    shape = np.array(example.region.shape)
    along = np.arange(3) == np.argmax(shape * example.spacing * (shape > 1))
    cut = np.clip(np.rint(shape * (1 - _HELD_OUT)), 1, shape - 1)
    kept = Box.whole(triple(np.where(along, cut, shape))).shifted(example.region.start)
    held_out = Box(triple(along * cut), triple(shape)).shifted(example.region.start)
    return replace(example, region=kept), replace(example, region=held_out)
