"""Finds a method's best options."""

from typing import Literal, Unpack

from bigseg.api.keywords import Client, ImageLike, Path, ReadingRunning
from bigseg.api.public import public
from bigseg.io.selection import Selection
from bigseg.methods.base import Method
from bigseg.methods.registry import SELF_CONTAINED, method_named
from bigseg.runtime.execution import Execution
from bigseg.runtime.plan import Plan
from bigseg.workflows.tuning.region import Searching, tune_method
from bigseg.workflows.tuning.search import Tuning


class TuningKeywords(ReadingRunning, total=False):
    """With the fields of `Searching`."""

    metric: Literal["vji", "f1", "pq", "ap", "seg", "aji"] | None
    truth_background: int | None


@public(Searching, Selection, Execution)
def tune(
    image: ImageLike,
    method: Method | str,
    truth: ImageLike | None = None,
    out: Path | None = None,
    *,
    overwrite: bool = False,
    client: Client | None = None,
    **options: Unpack[TuningKeywords],
) -> Tuning | Plan:
    """Searches the options that a method was not given, on a region of one stack.

    Parameters
    ----------
    image
        A path, a URL or an array, with one time point.
    method
        A method or its name. The options that it was given stay as they are.
    truth
        The true labels of some or all cells. If it is smaller than the image, `roi` or its own origin says where it
        lies. Without it, nothing is scored, and you choose by eye.
    out
        A page, NAME.html. It plots the scores or, without a truth, shows overlays to choose from.
    overwrite
        Whether to replace an earlier page.

    Returns
    -------
    Tuning
        The best method and its score, and all the settings that were tried.

    Examples
    --------
    >>> tuning = bigseg.tune("nuclei.tif", bigseg.Threshold(min_size=0), "nuclear_labels.tif")
    >>> tuning.metric, tuning.score
    ('f1', 1.0)
    """
    if not isinstance(method, Method):
        method = method_named(method, SELF_CONTAINED.names())()
    return tune_method(image, method, truth, out, overwrite=overwrite, client=client, **options)
