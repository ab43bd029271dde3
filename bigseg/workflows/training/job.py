"""Opens the pairs of `train`, and runs the trainer that suits the method."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from bigseg.errors import BigsegError
from bigseg.io.selection import Selection
from bigseg.methods.registry import AUTOMATIC, TRAINABLE, method_named
from bigseg.networks.card import require_torch
from bigseg.options import split_options
from bigseg.pipelines.job import Job
from bigseg.pipelines.labels import open_aligned, true_objects
from bigseg.pipelines.results import Path
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.files import ResultFile
from bigseg.runtime.plan import Plan
from bigseg.runtime.session import session_for
from bigseg.wording import either
from bigseg.workflows.training.adapting import Adapter, Adapting
from bigseg.workflows.training.trainer import Trainer, Training

if TYPE_CHECKING:
    import pandas

Pair = tuple[Any, Any]


def train_network(
    method: Any,
    model: Path,
    pairs: Sequence[Pair],
    *,
    validation: Sequence[Pair],
    overwrite: bool,
    client: Any,
    **options: Any,
) -> "pandas.DataFrame | Plan":
    """The work of `bigseg.train`."""
    kind = method_named(method, TRAINABLE)
    is_adapting = kind.name in AUTOMATIC
    training, selection, execution = split_options(options, Adapting if is_adapting else Training, Selection, Execution)
    if not pairs or any(isinstance(pair, str) or len(pair) != 2 or pair[1] is None for pair in (*pairs, *validation)):
        example = either(python="[(image, labels)]", command="--pair IMAGE LABELS")
        raise BigsegError(f"Give one or more pairs of an image and its labels: {example}.")
    if is_adapting and validation:
        raise BigsegError(f"{kind.name} takes no pairs for validation. Segment one with the model, and use `evaluate`.")
    require_torch(f"Training {kind.name}" if is_adapting else kind.name)
    opened = [open_aligned({"the labels": labels}, image, selection) for image, labels in (*pairs, *validation)]
    sources = [(image.single_channel(), labels) for [labels], image in opened if image]
    inputs = [each for pair in sources for each in pair]
    file = ResultFile(model, (), overwrite, inputs=[*inputs, training.start])
    plot = ResultFile(f"{model}.svg", (), overwrite=True)
    trainer = Adapter(kind, training, sources) if is_adapting else Trainer(kind, training, sources, len(pairs))
    with session_for(execution, client) as session:
        largest = max((image for image, _ in sources), key=lambda image: prod(image.shape))
        job = Job(f"train {kind.name}", trainer.parameters, inputs, largest.shape, session, is_long=True)
        if execution.dry_run:
            return job.plan(partial(trainer.train, [0] * len(sources), file, plot))
        truths = [true_objects(session, labels, training.background) for _, labels in sources]
        trainer.sources = [(image, labels) for (image, _), (labels, _) in zip(sources, truths, strict=True)]
        backgrounds = [background for _, background in truths]
        return job.compute(partial(trainer.train, backgrounds, file, plot))
