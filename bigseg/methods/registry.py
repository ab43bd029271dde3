"""A class that is listed here becomes a subcommand, with its fields as options."""

from bigseg.methods.base import Filter, Method
from bigseg.methods.derivatives_sum import DerivativesSum
from bigseg.methods.filters import Deconvolution, Diffusion, Gaussian, Median
from bigseg.methods.mars import Mars
from bigseg.methods.threshold import Threshold

METHODS: list[type[Method]] = [Mars, DerivativesSum, Threshold]
FILTERS: list[type[Filter]] = [Gaussian, Median, Diffusion, Deconvolution]
