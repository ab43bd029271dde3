from bigseg.errors import BigsegError
from bigseg.methods.base import Method
from bigseg.ops import Labels, relabel, watershed
from bigseg.ops.stack import Stack
from bigseg.runtime.run import Run
from bigseg.wording import option


class Watershed(Method):
    """Grows given seeds over any relief that is low in the objects and high between them.

    Each object keeps its seed's id, and touching seeds stay apart. The flood goes everywhere that a mask allows. The
    labels are the same at any block size and, where the relief has no equal values, those of scikit-image's watershed.

    Examples
    --------
    >>> cells = bigseg.segment("membranes.tif", bigseg.Watershed(), seeds="nuclear_labels.tif")
    >>> int(cells.max())
    8
    """

    name = "watershed"
    inputs = frozenset({"seeds"})

    def segment(self, run: Run, stack: Stack) -> Labels:
        if stack.seeds is None:
            raise BigsegError(f"The method watershed needs {option('seeds')}. mars finds seeds of its own.")
        return relabel(run, watershed(run, stack.image, stack.seeds, stack.mask))
