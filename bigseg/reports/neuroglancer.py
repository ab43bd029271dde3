from typing import Any

from bigseg.io.image import Image


def viewer_state(labels: Image, sources: dict[str, str], window: tuple[float, float]) -> dict[str, Any]:
    """Neuroglancer's JSON state, looking at the middle of the volume. `window` is the image's range."""
    sizes = dict(zip("zyx", labels.voxel_size, strict=True))
    dimensions = {axis: [size * 1e-6, "m"] if (size := sizes.get(axis)) else [1, ""] for axis in labels.axes[::-1]}
    offsets = {axis: origin / (sizes[axis] or 1) for axis, origin in zip("zyx", labels.origin, strict=True)}
    looks: dict[str, dict[str, Any]] = {
        "image": {"type": "image", "shaderControls": {"normalized": {"range": list(window)}}},
        "labels": {"type": "segmentation", "selectedAlpha": 0.3},
        "truth": {"type": "segmentation", "selectedAlpha": 0.3, "visible": False},
    }
    layers = [{"name": name, "source": f"zarr://{url}", **looks[name]} for name, url in sources.items()]
    return {
        "dimensions": dimensions,
        "position": [offsets[axis] + labels.size_of(axis) // 2 if axis in offsets else 0 for axis in dimensions],
        "layers": layers,
        "layout": "4panel",
    }
