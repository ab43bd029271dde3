"""One-to-one matching on a sparse list of candidate pairs."""

import numpy as np

_BATCH = 4096  # candidates


def best_matching(first: np.ndarray, second: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """The candidates that form the most pairs and, among such sets, have the highest merit, which is in [0, 1].

    Memory follows the candidates. Those that have no rival need no solver.
    """
    if not len(first):
        return np.empty(0, int)
    is_chosen = (np.bincount(first) == 1).take(first) & (np.bincount(second) == 1).take(second)
    contested = np.flatnonzero(~is_chosen)
    for rows in _batches(first, second, contested) if len(contested) else ():
        is_chosen[rows[_solve(first[rows], second[rows], merit[rows])]] = True
    return np.flatnonzero(is_chosen)


def rival_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each candidate, which is the same for those that compete, however indirectly."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    others = second + first.max() + 1
    graph = coo_array((np.ones(len(first)), (first, others)), (others.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][first]


def _batches(first: np.ndarray, second: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Whole groups of rivals, a few thousand candidates at a time: the solver's time grows faster than its input."""
    group = rival_groups(first[rows], second[rows])
    order = np.argsort(group, kind="stable")
    group = group[order]
    return np.split(rows[order], np.setdiff1d(np.searchsorted(group, group[::_BATCH]), [0]))


def _solve(first: np.ndarray, second: np.ndarray, merit: np.ndarray) -> np.ndarray:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    a, b = (np.unique(side, return_inverse=True)[1] for side in (first, second))
    # If everyone's first choice is free, nothing can be better.
    by_merit = np.lexsort((-merit, a))
    favourites = by_merit[np.unique(a[by_merit], return_index=True)[1]]
    if np.bincount(b[favourites]).max() == 1:
        return favourites
    rows, columns = a.max() + 1, b.max() + 1
    # Each row may also take a column of its own, at a price that no merit makes up for.
    own = np.arange(rows)
    costs = np.r_[2 - merit, np.full(rows, 2.0 + rows)]
    partner = min_weight_full_bipartite_matching(csr_array((costs, (np.r_[a, own], np.r_[b, columns + own]))))[1]
    return np.flatnonzero(partner[a] == b)
