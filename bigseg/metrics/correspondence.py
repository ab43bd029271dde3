"""Finds each cell's partner and verdict in the table of overlaps, in steps that see one side's cells whole at a time.

A row is a pair of `first`, a truth cell, and `second`, a predicted one, with the `voxels` that they share; 0 is the
background. Each step adds to the rows what it has learnt of its side, for the next step to use on the other side.

Kar et al.'s verdicts come from *links*: each cell links to the one that it overlaps most, unless it is *lost* to the
other side's background. A group of linked cells is a pair, a star around one cell, or else many-to-many. It is the last
exactly if some link joins two cells that both have several links, and no cell is more than one link from such a link.
So verdicts need no search for connected components: three more steps spread them.
"""

import numpy as np

from bigseg.kernels.backend.table import Table
from bigseg.kernels.measure.groups import EVERY_ROW, Groups, values_at
from bigseg.metrics.columns import LAYERS, NO_LAYER, Verdict

_KEPT_COLUMNS = (
    *("first", "second", "voxels", "first_size", "second_size"),
    *("first_layer", "second_layer", "is_second_lost", "is_second_best"),
)


def truth_key(rows: Table) -> np.ndarray:
    """Keeps each truth cell's rows together. The background's are too many for that, and go with their partners."""
    return _own_or_partner(rows.first, rows.second)


def prediction_key(rows: Table) -> np.ndarray:
    """The same for the predicted cells."""
    return _own_or_partner(rows.second, rows.first)


def size_truths(rows: Table, measured: Table | None) -> Table:
    """Step 1, by truth: each truth cell's size and, if the cells have been `measured`, its layer."""
    cells = Groups(rows.first)
    layers = np.full(len(cells), NO_LAYER, np.int8)
    if measured is not None:
        layers = values_at(measured, "layer", cells.ids, NO_LAYER)
    return rows.having(first_size=cells.spread(cells.sum(rows.voxels)), first_layer=cells.spread(layers))


def judge_predictions(iou: float, rows: Table) -> Table:
    """Step 2, by prediction: the Jaccard indices, and each predicted cell's size, link, best match and layer."""
    cells = Groups(rows.second)
    sizes = cells.sum(rows.voxels)
    rows = rows.having(second_size=cells.spread(sizes))
    jaccard = jaccard_of(rows)
    in_truth = cells.sum(rows.voxels * (rows.first != 0))
    is_lost = cells.spread(2 * (sizes - in_truth) >= sizes)
    is_largest = cells.is_best(rows.voxels * (jaccard > 0), rows.first)
    is_candidate = jaccard >= iou
    return rows.having(
        second_in_truth=cells.spread(in_truth),
        second_in_layer=_voxels_in_layer(cells, rows),
        # A predicted cell is in the layer of the truth cell that it overlaps most.
        second_layer=cells.spread(cells.pick(is_largest, rows.first_layer, NO_LAYER)),
        second_candidates=cells.spread(cells.sum(is_candidate)) * is_candidate,
        is_second_lost=is_lost,
        is_second_best=cells.is_best(jaccard, rows.first),
        is_link=is_largest & ~is_lost,
    )


def judge_truths(rows: Table) -> Table:
    """Step 3, by truth: each truth cell's link and best match. Rows that no later step needs are dropped."""
    cells, jaccard = Groups(rows.first), jaccard_of(rows)
    is_lost = 2 * cells.spread(cells.sum(rows.voxels * (rows.second == 0))) >= rows.first_size
    is_link = rows.is_link | (cells.is_best(rows.voxels * (jaccard > 0), rows.second) & ~is_lost)
    is_best = cells.is_best(jaccard, rows.second)
    rows = rows.only(*_KEPT_COLUMNS).having(
        is_first_lost=is_lost, is_first_best=is_best, is_link=is_link, is_split=cells.spread(cells.sum(is_link) > 1)
    )
    return rows[is_link | is_best | rows.is_second_best | (jaccard == 0)]


def classify_links(rows: Table) -> Table:
    """Step 4, by prediction: the class of each link, as far as its two ends and the predicted cell's others show it."""
    cells = Groups(rows.second)
    is_merge = cells.spread(cells.sum(rows.is_link) > 1)
    kinds = np.select(
        [~rows.is_link, rows.is_split & is_merge, is_merge, rows.is_split],
        [0, Verdict.MANY_TO_MANY, Verdict.UNDERSEGMENTED, Verdict.OVERSEGMENTED],
        Verdict.CORRECT,
    )
    return _spread_kinds(cells, rows.having(kind=kinds.astype(np.int8)))


def finish_links(rows: Table) -> Table:
    """Step 5, by truth: the final class of each link."""
    return _spread_kinds(Groups(rows.first), rows)


def truth_cells(rows: Table) -> Table:
    """The table of the truth's cells, from the rows of step 5."""
    cells, jaccard, best = Groups(rows.first), jaccard_of(rows), np.flatnonzero(rows.is_first_best)
    sizes, shared = cells.pick(EVERY_ROW, rows.first_size), cells.pick(best, rows.voxels)
    table = Table(
        label=cells.ids,
        voxels=sizes,
        jaccard=cells.pick(best, jaccard),
        match=cells.pick(best, rows.second),
        verdict=np.where(cells.pick(EVERY_ROW, rows.is_first_lost), np.int8(Verdict.MISSING), cells.max(rows.kind)),
        layer=cells.pick(EVERY_ROW, rows.first_layer),
        intersection=shared,
        union=sizes + cells.pick(best, rows.second_size) - shared,
        jaccard_with_majority=cells.max(jaccard * (2 * rows.voxels > rows.first_size)),
    )
    return table[1:]


def predicted_cells(rows: Table) -> Table:
    """Step 6, by prediction: the table of the predicted cells. A lost one has a `kind` if another cell links to it."""
    cells, best = Groups(rows.second), np.flatnonzero(rows.is_second_best)
    kinds = cells.max(rows.kind)
    table = Table(
        label=cells.ids,
        voxels=cells.pick(EVERY_ROW, rows.second_size),
        jaccard=cells.pick(best, jaccard_of(rows)),
        match=cells.pick(best, rows.first),
        verdict=np.where(cells.pick(EVERY_ROW, rows.is_second_lost), np.int8(Verdict.IN_BACKGROUND), kinds),
        layer=cells.pick(EVERY_ROW, rows.second_layer),
        kind=kinds,
        is_matched=cells.any(rows.is_first_best),
        is_matched_in_layer=cells.any(rows.is_first_best & (rows.first_layer == rows.second_layer)),
    )
    return table[1:]


def jaccard_of(rows: Table) -> np.ndarray:
    """Of each pair of cells, and 0 for a row of the background."""
    jaccard = rows.voxels / (rows.first_size + rows.second_size - rows.voxels)
    return jaccard * ((rows.first != 0) & (rows.second != 0))


def _own_or_partner(own: np.ndarray, partner: np.ndarray) -> np.ndarray:
    return np.where(own != 0, own.astype(np.float64), partner)


def _voxels_in_layer(cells: Groups, rows: Table) -> np.ndarray:
    """For each row, how much of its predicted cell lies in the layer of its truth cell."""
    voxels = np.zeros_like(rows.voxels)
    for layer in range(len(LAYERS)):
        if (is_in_layer := rows.first_layer == layer).any():
            voxels += cells.spread(cells.sum(rows.voxels * is_in_layer)) * is_in_layer
    return voxels


def _spread_kinds(cells: Groups, rows: Table) -> Table:
    """All the links of a cell are of one class, or some are many-to-many, which is the highest."""
    return rows.having(kind=cells.spread(cells.max(rows.kind)) * rows.is_link)
