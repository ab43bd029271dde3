"""A filter that is listed here becomes a subcommand of `filter`, with its fields as options."""

from bigseg.catalogue import Catalogue
from bigseg.filters.base import Filter

FILTERS = Catalogue(
    Filter,
    "bigseg.filters",
    {
        "background": "bigseg.filters.background:Background",
        "flatten": "bigseg.filters.flatten:Flatten",
        "destripe": "bigseg.filters.destripe:Destripe",
        "resample": "bigseg.filters.geometry:Resample",
        "deskew": "bigseg.filters.geometry:Deskew",
        "gaussian": "bigseg.filters.local:Gaussian",
        "median": "bigseg.filters.local:Median",
        "percentile": "bigseg.filters.neighbourhoods:Percentile",
        "edges": "bigseg.filters.neighbourhoods:Edges",
        "diffusion": "bigseg.filters.local:Diffusion",
        "deconvolve": "bigseg.filters.local:Deconvolution",
        "model": "bigseg.filters.model:Model",
        "custom": "bigseg.filters.custom:CustomFilter",
    },
)
