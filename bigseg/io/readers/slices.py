"""A folder or a glob of TIFF files, in the order of the numbers in their names."""

import glob
import os
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise, product

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.readers import tiff
from bigseg.io.selection import Selection
from bigseg.io.sources import Stacked
from bigseg.log import log

_AXIS_WORDS = {"t": "t tp time", "c": "c ch channel w", "z": "z slice plane"}


def open_image(location: Folder, name: str, selection: Selection) -> Image:
    is_folder = os.path.isdir(location.path)
    root = location if is_folder else Folder.at(re.split(r"[*?\[]", location.path)[0].rpartition("/")[0] or "/")
    found = root.entries() if is_folder else [os.path.relpath(path, root.path) for path in glob.glob(location.path)]
    files = [
        file for file in found if file.lower().endswith(tiff.SUFFIXES) and not file.rpartition("/")[2].startswith(".")
    ]
    if not files:
        raise BigsegError(f"{name} is no Zarr or N5 array or group, and holds no TIFF files.")
    axes, outer, files = _arranged(files, name)
    first = tiff.open_image(root / files[0], files[0], Selection())
    if first.source.is_multifile:  # type: ignore[attr-defined]
        return replace(first, name=name)
    kinds = {file: (source.shape, source.dtype.name) for file in files for source in [_part(root, [file], 0)]}
    usual = Counter(kinds.values()).most_common(1)[0][0]
    for file in (file for file, kind in kinds.items() if kind != usual):
        raise BigsegError(
            f"{file} in {name} is {kinds[file][1]} {kinds[file][0]}; the others are {usual[1]} {usual[0]}."
        )
    # Numbered planes are a stack, and numbered stacks a time-lapse.
    axes = axes.replace("?", "t" if "z" in first.stored_axes + axes else "z", 1)
    source = Stacked(root, outer, partial(_part, root, files))
    return replace(first, source=source, name=name, stored_axes=axes + first.stored_axes, provenance=None)


def _part(root: Folder, files: list[str], number: int) -> tiff.TiffArray:
    return tiff.TiffArray(root / files[number], 0)


def _arranged(files: list[str], name: str) -> tuple[str, tuple[int, ...], list[str]]:
    """The axes that the numbers in the names stand for, their lengths, and the files in raster order."""
    patterns = {file: tuple(re.split(r"\d+", file.lower().removesuffix("f").removesuffix("f"))) for file in files}
    (pattern, count), *others = Counter(patterns.values()).most_common()
    if others and (others[0][1] > 1 or count == 1):
        examples = [next(file for file in files if patterns[file] == each) for each in (pattern, others[0][0])]
        raise BigsegError(
            f"{name} holds several series, such as {' and '.join(examples)}. Choose with a glob in quotes."
        )
    if others:
        log.warning(
            f"Not part of the series in {name}: {', '.join(file for file in files if patterns[file] != pattern)[:200]}"
        )
    numbered: dict[tuple[int, ...], str] = {}
    for file in (file for file in files if patterns[file] == pattern):
        if (twin := numbered.setdefault(tuple(map(int, re.findall(r"\d+", file))), file)) != file:
            raise BigsegError(f"{twin} and {file} in {name} have the same number.")

    fields = [sorted(set(values)) for values in zip(*numbered, strict=True)]
    varying = [field for field, values in enumerate(fields) if len(values) > 1]
    for field in varying:
        step = min(b - a for a, b in pairwise(fields[field]))
        # Even steps other than 1 are believed only where they cannot be a gap.
        step = step if len(fields[field]) > 2 else 1
        for a, b in pairwise(fields[field]):
            if b - a != step:
                after = numbered[next(key for key in numbered if key[field] == a)]
                raise BigsegError(f"{name} lacks number {a + step}, after {after}.")
    ordered = []
    for key in product(*fields):
        if key not in numbered:
            raise BigsegError(
                f"{name} lacks the file with the numbers {', '.join(str(key[field]) for field in varying)}."
            )
        ordered.append(numbered[key])
    words = (re.findall(r"[a-z]+", f"none {pattern[field]}")[-1] for field in varying)
    axes = "".join(next((axis for axis, names in _AXIS_WORDS.items() if word in names.split()), "?") for word in words)
    return axes, tuple(len(fields[field]) for field in varying), ordered
