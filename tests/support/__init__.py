"""What many tests share."""

import hashlib
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy import ndimage

import bigseg
from bigseg.io import layout
from bigseg.runtime import plan, session

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "bigseg"]


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public test data is not beside the checkout: {name}")
    return path


def cli(*arguments, succeeds=True, **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert (result.returncode == 0) == succeeds, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


class Recorder(bigseg.Callback):
    """Keeps every event of the calls that it follows."""

    def __init__(self):
        self.starts, self.progress, self.stages, self.messages = [], [], [], []
        self.on_start, self.on_progress = self.starts.append, self.progress.append
        self.on_stage_end, self.on_message = self.stages.append, self.messages.append

    @property
    def tally(self):
        """For each stage, its tasks and how many of them were done before."""
        return {event.stage: (event.total, event.reused) for event in self.stages}

    @property
    def reused(self):
        return sum(event.reused for event in self.stages)


def labels_of(image, method, **options):
    return bigseg.segment(image, method, **{"device": "cpu", **options}).values


@contextmanager
def shards_of(voxels, client=None):
    """Gives a tiny volume the many tiles, and rounds of seams, of a huge one.

    It reaches this process, where jobs then stay, and the workers of `client`.
    """
    if client:
        client.run(setattr, layout, "shard_voxels", lambda shape: voxels)
    with mock.patch.object(layout, "shard_voxels", lambda shape: voxels), mock.patch.object(plan, "_MOST_SHARDS", 1):
        with mock.patch.object(session, "SHORT_SECONDS", float("inf")):
            yield


def assert_same_regions(labels, reference):
    assert np.array_equal(labels == 0, reference == 0)
    pairs = np.unique(np.stack([labels.ravel(), reference.ravel()]).astype(np.int64), axis=1)
    assert pairs.shape[1] == len(np.unique(labels)) == len(np.unique(reference))


def foam(shape, seed=0, sigma=2.0):
    """An 8-bit image with many basins."""
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape, np.float32), sigma)
    return np.rint(255 * (smooth - smooth.min()) / np.ptp(smooth)).astype(np.uint8)


def ball(shape, centre, radius, spacing=(1, 1, 1)):
    axes = np.ogrid[tuple(map(slice, shape))]
    return sum(((axis - c) * s) ** 2 for axis, c, s in zip(axes, centre, spacing, strict=False)) <= radius**2


def snapshot(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
