from math import isfinite
from typing import Any

_MICROMETRES = {
    1e-6: "pm picometer",
    1e-4: "å angstrom",
    1e-3: "nm nanometer",
    1: "um μm \\u00b5m micrometer micron",
    1e3: "mm millimeter",
    1e4: "cm centimeter",
    1e6: "m meter",
}
_FACTORS = {name: factor for factor, names in _MICROMETRES.items() for name in names.split()}


def micrometres_per(unit: str | None) -> float | None:
    """None for pixels and for anything else that is not a length that microscopes use."""
    return _FACTORS.get((unit or "").strip().casefold().replace("metre", "meter").removesuffix("s"))


def voxel_length(value: Any, unit: str | None) -> float | None:
    """In µm, or None if the file does not really say."""
    factor = micrometres_per(unit)
    if factor is None or value is None or not isfinite(float(value)) or float(value) == 0:
        return None
    return abs(float(value)) if factor == 1 else float(f"{abs(float(value)) * factor:.15g}")
