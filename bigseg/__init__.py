"""Exact blockwise segmentation and scoring of cells and nuclei in 3D microscopy volumes of any size."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when it is first used, so that the command starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
