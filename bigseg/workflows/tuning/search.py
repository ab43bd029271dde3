"""Searches a method's options on a region that fits in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.geometry import Box
from bigseg.io.volume import Volume
from bigseg.kernels.backend.table import Table
from bigseg.kernels.filters.structure import grey_range
from bigseg.kernels.labelling.keys import KeyMaker, Levels
from bigseg.kernels.measure.overlap import add_overlaps, count_overlaps
from bigseg.methods.automatic.cells import Cells
from bigseg.methods.automatic.nuclei import Nuclei
from bigseg.methods.base import Method
from bigseg.methods.boundaries import Boundaries
from bigseg.methods.derivatives_sum.method import DerivativesSum
from bigseg.methods.learned.base import Learned
from bigseg.methods.mars import Mars
from bigseg.methods.threshold import Threshold
from bigseg.metrics.comparison import tally_in_memory
from bigseg.metrics.scores import figures_of
from bigseg.ops.background import background_among
from bigseg.ops.flood import flood_at_every_depth
from bigseg.ops.stack import Stack
from bigseg.runtime.gpu.devices import Device
from bigseg.runtime.scratch.records import Sections

if TYPE_CHECKING:
    import pandas

Space = dict[str, list[Any]]
_USUAL_IOU = 0.5
_FACTORS = np.array([0.5, 0.65, 0.8, 1, 1.25, 1.5, 2])


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. Without a truth there is no best `method`, `score` or `command`.

    Attributes
    ----------
    method
        The method with the best options, ready for `segment`.
    metric, score
        What was maximised, and its best value.
    command
        The command line that segments the whole image with those options.
    roi
        The voxels that were tried, as the option `roi` takes them.
    trials
        A row per setting: the options that were varied, the objects found, and the score.
    page
        The path of the page, if one was written.

    Examples
    --------
    >>> tuning = bigseg.tune("membranes.tif", bigseg.Mars(), "cell_labels.tif")  # doctest: +SKIP
    >>> labels = bigseg.segment("membranes.tif", tuning.method)  # doctest: +SKIP
    """

    method: Method | None
    metric: str | None
    score: float | None
    command: str | None
    roi: str
    trials: "pandas.DataFrame" = field(repr=False)
    page: str | None = None

    def as_dict(self) -> dict[str, Any]:
        scored = {self.metric: self.score} if self.metric else {}
        figures = {name: getattr(self, name) for name in ("metric", "score", "command", "roi", "page")}
        best = {"parameters": self.method and self.method.model_dump()}
        return best | scored | figures | {"trials": self.trials.to_dict("records")}

    def __str__(self) -> str:
        tried = f"{len(self.trials)} settings were tried on {self.roi}."
        if self.metric is None:
            return f"{tried} Pick one by eye in {self.page}." if self.page else tried
        return f"{tried} The best has {self.metric.upper()} {self.score:.4f}:\n{self.command}"


def usual_metric(method: Method) -> str:
    return "f1" if isinstance(method, Nuclei | DerivativesSum | Threshold) else "vji"


def search_space(method: Method, stack: Stack) -> Space:
    """The values to try for each option, the weightiest option first. `method` has what it would choose itself."""
    is_ours = type(method).__module__.startswith("bigseg.")
    space = method.search_space(stack) or _known_space(method, stack) or ({} if is_ours else _around_defaults(method))
    return {name: list(dict.fromkeys(map(_rounded, values))) for name, values in space.items()}


def _around_defaults(method: Method) -> Space:
    """Multiples of each number, as far as the method accepts them."""
    space: Space = {}
    for name, default in method:
        if type(default) in (int, float) and default:
            values = default * _FACTORS**2
            values = values.round().astype(int) if type(method).model_fields[name].annotation is int else values
            space[name] = [value for value in map(_rounded, values.tolist()) if _accepts(method, name, value)]
    return space


def _accepts(method: Method, name: str, value: Any) -> bool:
    try:
        type(method)(**method.model_dump(exclude_unset=True) | {name: value})
    except BigsegError:
        return False
    return True


def _known_space(method: Method, stack: Stack) -> dict[str, Iterable[Any]]:
    step = max(1, stack.image.shape[0] // 16)
    black, white = grey_range(stack.image.read(Box.whole(stack.image.shape))[::step].astype(np.float32), 1)
    space: dict[str, Iterable[Any]] = {}
    match method:
        case Mars():
            span = white - black or 1
            space = {
                "sigma": stack.finest * np.geomspace(0.65, 6, 10),
                "h": span * np.geomspace(0.002, 0.25, 30),
            }
        case Cells(diameter=float(diameter)):
            space = {"diameter": diameter * _FACTORS, "merging": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]}
        case Nuclei(diameter=float(diameter)):
            space = {
                "diameter": diameter * _FACTORS,
                "neck": [0.03, 0.06, 0.12, 0.2, 0.3],
                "min_confidence": [0.3, 0.4, 0.5, 0.6, 0.7, 0.8],
            }
        case Threshold():
            space = {
                "level": np.linspace(black, white, 21)[1:],
                "min_size": np.prod(stack.spacing) * np.r_[0, 4.0 ** np.arange(1, 6)],
            }
        case DerivativesSum():
            space = {
                "scale": _FACTORS**2,
                "floor": np.maximum(0, np.linspace(black, white, 11)[:7]),
                "split": ["gmm", "kmeans", "watershed"],
            }
    if isinstance(method, Learned) and (known := method.diameter or method.opened().card.diameter):
        space["diameter"] = known * _FACTORS[1:]
    if isinstance(method, Boundaries):
        space |= {
            "beta": np.arange(2, 10) / 10,
            "threshold": np.arange(2, 9) / 10,
            "seed_sigma": stack.finest * np.array([1, 2, 4]),
        }
    return space


def climb(start: dict[str, Any], space: Space, score: Callable[[dict[str, Any]], float]) -> None:
    """Tries one option's values at a time, with the best of the others, until nothing improves. `score` may repeat."""
    best = start
    for _ in range(3):
        before = best
        for name, values in space.items():
            best = max([best, *(best | {name: value} for value in values)], key=score)
        if best == before:
            break


def score_of(overlaps: Table, metric: str) -> float:
    return figures_of(tally_in_memory(overlaps, _USUAL_IOU))[metric]


@dataclass(frozen=True)
class MarsSweep:
    """A task floods once for its sigma, and scores every h from one overlap table."""

    stack: Stack
    levels: Levels
    space: Space
    finds_background: bool
    device: Device
    truth: Volume | None  # of the `scored` part of the stack
    scored: Box
    metric: str

    def __call__(self, index: int) -> Sections:
        """A row per h: the `objects`, and the `score` or the labels of the middle `slice`."""
        image, keys = self.stack.image, KeyMaker(self.levels, self.stack.in_voxels(self.space["sigma"][index]))
        basins, floods = flood_at_every_depth(image, keys, self.space["h"], self.device)
        plane, objects, scores, slices = basins[len(basins) // 2], [], [], []
        if self.truth:
            overlaps = count_overlaps(self.truth.read(Box.whole(self.truth.shape)), basins[self.scored.slices].copy())
        for regions, new_index in floods:
            is_cell = background_among(regions, image.shape).spares(regions) | (not self.finds_background)
            label = np.cumsum(is_cell, dtype=np.int32) * is_cell
            objects.append(int(is_cell.sum()))
            if self.truth:
                overlaps = add_overlaps([overlaps.having(second=new_index.take(overlaps.second))])
                scores.append(score_of(overlaps.having(second=label.take(overlaps.second)), self.metric))
            else:
                slices.append(label.take(plane := new_index.take(plane)))
        return {"objects": objects, "scores": scores, "slices": slices}


def _rounded(value: Any) -> Any:
    return value if isinstance(value, str | int) else float(f"{value:.3g}")
