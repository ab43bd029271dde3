"""The plugin in the real napari. test_window.py runs these on a virtual screen."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path
from threading import Event

import napari
import npe2
import numpy as np
import pandas
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from scipy import ndimage
from support import ROOT, assert_same_regions, ball, cli, snapshot
from support.screen import User
from support.sparse import write_sparse

import bigseg
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.methods.registry import METHODS
from bigseg.viewer.launch import PANEL_NAME

SPACING = np.array([1, 0.5, 0.5])


@pytest.fixture(scope="module")
def window():
    """With the panel as the menu Plugins opens it."""
    plugins = npe2.PluginManager.instance()
    viewer = napari.Viewer()
    if "bigseg" not in plugins:  # The checkout is not installed.
        plugins.register(npe2.PluginManifest.from_file(ROOT / "bigseg/viewer/napari.yaml"))
    viewer.window.resize(1100, 640)
    yield viewer
    viewer.close()


@pytest.fixture
def user(window, monkeypatch):
    faults = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: faults.append(error))
    window.window.add_plugin_dock_widget("bigseg", "Segment and proofread")
    user = User(window)
    yield user
    window.window.remove_dock_widget(user.panel)
    user.wait_for_jobs()
    window.layers.clear()
    window.dims.ndisplay = 2
    if faults:
        raise faults[0]


def view(user, *paths, **options):
    bigseg.view(*paths, viewer=user.viewer, wait=False, **options)
    user.wait_for_jobs()
    user.viewer.reset_view()


def boxes():
    """Six true cells of 8 × 16 × 16 voxels, and labels in which 1 is cut in two, 2 and 3 are one, and 8 is no cell."""
    truth = np.zeros((12, 48, 56), np.uint32)
    truth[2:10, 4:36, 4:52] = np.kron([[[1, 2, 3], [4, 5, 6]]], np.ones((8, 16, 16), int))
    found = np.where(truth == 3, 2, truth)
    found[2:10, 14:20, 4:20], found[4:8, 40:46, 10:16] = 7, 8
    walls = ndimage.morphological_gradient(truth, (1, 2, 2)) > 0
    for name, voxels in {
        "image.zarr": (20 + 150 * walls).astype("u1"),
        "truth.zarr": truth,
        "cells.zarr": found,
    }.items():
        bigseg.convert(voxels, name, voxel_size=SPACING)
    return truth, found


def at(*voxel):
    return voxel * SPACING


def test_clicks_lead_to_the_labels_that_bigseg_edit_writes(user):
    truth, found = boxes()
    before = snapshot("cells.zarr")
    for path in ("image.zarr", "cells.zarr"):
        user.viewer.open(path, plugin="bigseg")
    user.viewer.reset_view()
    user.viewer.dims.point = at(5, 0, 0)
    layer, tab = user.viewer.layers["cells"], user.panel.proofread
    top, bottom, left, right, speck = at(5, 8, 10), at(5, 17, 10), at(5, 12, 27), at(5, 12, 44), at(5, 43, 13)
    assert layer.visible and not layer.editable
    assert len(set(user.colours_at(top, bottom, left, right))) == 3

    user.push("Start")
    user.push("merge")
    user.click(top)
    user.click(bottom, drag=20)
    assert not Path("cells.edits.txt").exists()
    user.viewer.reset_view()
    user.click(bottom)
    user.push("split")
    user.click(left)
    user.click(top)
    assert "the seeds lie in 2" in tab.editing.status.text()
    user.click(right)
    user.type("Return")
    user.push("erase")
    user.click(speck)
    user.click(speck)
    assert tab.editing.status.text() == "There is no object here."
    user.push("delete")
    user.click(at(5, 28, 28))
    assert layer.data[5, 28, 28] == 0
    user.type("U")
    colours = user.colours_at(top, bottom, left, right, speck, at(5, 43, 40))
    assert colours[0] == colours[1] and colours[2] != colours[3] and colours[4] == colours[5]
    assert not layer.editable

    cli("edit", "cells.zarr", "corrected.zarr", "--edits", "cells.edits.txt")
    corrected = bigseg.open("corrected.zarr").values
    assert_same_regions(corrected, truth)
    assert np.array_equal(layer.data, corrected)
    user.push("Write corrected labels")
    assert np.array_equal(bigseg.open("cells.corrected.zarr"), corrected)
    assert snapshot("cells.zarr") == before

    user.viewer.window.remove_dock_widget(user.panel)
    edits = Path("cells.edits.txt").read_text()
    user.click(top)
    assert Path("cells.edits.txt").read_text() == edits and np.array_equal(layer.data, found)
    user.viewer.window.add_dock_widget(user.panel, name=PANEL_NAME)


KILLED = """if True:
    import os, signal, sys, napari
    from qtpy.QtCore import QTimer
    from support.screen import User
    from bigseg.cli.main import main

    def work():
        try:
            user = User(napari.current_viewer())
            user.push("Start")
            user.push("merge")
            user.viewer.reset_view()
            user.click((5, 4, 5))
            user.click((5, 8.5, 5))
        finally:
            os.kill(os.getpid(), signal.SIGKILL)

    run = napari.run
    napari.run = lambda: (QTimer.singleShot(0, work), run())
    sys.argv = ["bigseg", "view", "image.zarr", "cells.zarr"]
    main()
"""


def test_an_edit_survives_a_kill_of_bigseg_view(user):
    _, found = boxes()
    killed = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    view(user, "image.zarr", "cells.zarr")
    user.push("Start")
    assert np.array_equal(user.viewer.layers["cells"].data, np.where(found == 7, 1, found))
    user.push("Undo")
    assert np.array_equal(user.viewer.layers["cells"].data, found)


def test_stepping_goes_from_the_worst_cell_against_a_truth_on(user):
    truth, _ = boxes()
    tifffile.imwrite("truth.tif", truth.astype(np.uint16))
    view(user, "image.zarr", "cells.zarr")
    tab, seen = user.panel.proofread, []
    QTest.keyClicks(tab.labels_file, "truth.tif")
    QTest.keyClick(tab.labels_file, Qt.Key.Key_Return)
    user.push("Start")
    user.type("N")
    assert "Choose another order" in tab.stepping.status.text()
    tab.order.setCurrentText("worst against the truth")
    tab.truth.setCurrentText("truth")
    for _ in range(5):
        user.type("N")
        middle = np.rint([user.viewer.dims.point[0], *user.viewer.scene.camera.center[1:]] / SPACING).astype(int)
        seen.append((user.viewer.layers["truth"].data[tuple(middle)], tab.stepping.status.text()))
    assert [int(cell) for cell, _ in seen] == [2, 3, 1, 0, 4]
    assert seen[2][1] == "3 of 7. True cell 1: oversegmented, Jaccard index 0.62."
    assert seen[3][1] == "4 of 7. Object 8: in the true background."
    user.type("A")
    assert tab.tools.proofreader.approved() == {4} and tab.stepping.status.text().startswith("6 of 7")
    user.type("B")
    assert tab.stepping.status.text().startswith("5 of 7")


def test_the_least_confident_nuclei_come_first_and_adapt_the_network(user):
    pytest.importorskip("torch")
    rng, shape = np.random.default_rng(0), (1, 96, 96)
    nuclei = [ball(shape, (0, y, x), 7) * rng.uniform(50, 200) for y in (16, 48, 80) for x in (16, 48, 80)]
    tifffile.imwrite("image.tif", rng.poisson(10 + ndimage.gaussian_filter(sum(nuclei)[0], 1)).astype("u2"))
    bigseg.segment("image.tif", bigseg.Nuclei(diameter=14, elongation=1, black=10, white=200), "nuclei.zarr")
    view(user, "image.tif", "nuclei.zarr")
    tab, layer = user.panel.proofread, user.viewer.layers["nuclei"]
    user.push("Start")
    user.push("Next")
    for _ in range(3):
        user.push("Approve (")
    confidence = bigseg.confidence("nuclei.zarr").set_index("label").confidence
    visited = [edit.labels[0] for edit in tab.tools.proofreader.edits] + [layer.selected_label]
    assert confidence[visited].tolist() == sorted(confidence)[:4]

    tab.training.fill({"steps": 2})
    user.push("Adapt the network")
    assert tab.job.status.text().startswith("Wrote"), tab.job.status.text()
    segment = user.panel.segment
    assert (segment.method.currentText(), segment.form.values()) == (
        "nuclei",
        {"model": str(Path("nuclei.model.npz").absolute())},
    )
    assert bigseg.Nuclei(**segment.form.values()).parameters()["weights"] != bigseg.Nuclei().parameters()["weights"]


def test_every_method_of_the_command_has_a_form_of_its_own_options(user):
    view(user, np.zeros((4, 8, 8), "u1"))
    tab = user.panel.segment
    for kind in map(METHODS.find, METHODS.own):
        tab.method.setCurrentText(kind.name)
        assert {name: field.toolTip() for name, field in tab.form.fields.items()} == {
            name: field.description for name, field in kind.model_fields.items()
        }
        assert tab.form.kind is kind and tab.form.values() == {}
    tab.method.setCurrentText("mars")
    tab.form.fill({"sigma": "<b>wide</b>"})
    user.push("Preview")
    assert tab.previewing.status.text().startswith("Invalid sigma '<b>wide</b>'")


def test_a_preview_has_the_settings_of_the_whole_volume_and_so_do_the_run_and_the_command(user):
    """In the dim half that is in view, a threshold of that part alone would also take the faint spots."""
    shape = (8, 64, 128)
    spots = [(20, 20, 100), (40, 30, 160), *((y, x, 250) for y in (12, 32, 52) for x in (75, 95, 115))]
    stain = sum(ball(shape, (4, y, x), 4, SPACING) * np.uint8(value) for y, x, value in spots).astype("u1")
    movie = np.stack([np.zeros_like(stain), stain])[None].repeat(2, axis=0)
    bigseg.convert(movie, "my image.zarr", axes="tczyx", voxel_size=SPACING, origin=(5, 10, 20))
    whole = bigseg.segment("my image.zarr", bigseg.Threshold(), channel=1).values
    view(user, "my image.zarr")
    tab = user.panel.segment
    tab.image.setCurrentIndex(1)
    tab.method.setCurrentText("threshold")
    user.look_at((1, 9, 25, 32), zoom=max(user.viewer.canvas.size) / 24)
    user.push("Preview")
    assert "preview" in user.viewer.layers, tab.previewing.status.text()
    layer = user.viewer.layers["preview"]
    start = np.rint((layer.translate - (0, 5, 10, 20)) / (1, *SPACING)).astype(int)
    region = tuple(map(slice, start, start + layer.data.shape))
    assert start[0] == 1 and layer.data.shape[3] < 64 and layer.data.max() == 1
    assert_same_regions(layer.data, whole[region])
    assert bigseg.segment(stain[region[1:]], bigseg.Threshold()).values.max() == 2

    tab.output.setText("spots.zarr")
    user.push("Run")
    assert "preview" not in user.viewer.layers
    assert np.array_equal(user.viewer.layers["spots"].data, whole)
    tab.output.setText("on a $cluster.zarr")
    user.push("Copy command")
    cli(*shlex.split(QApplication.clipboard().text())[1:])
    assert np.array_equal(bigseg.open("on a $cluster.zarr"), whole)
    assert tab.form.values() == {}  # Each time point has a threshold of its own.


def test_a_preview_fills_in_what_it_chose_until_the_image_changes(user):
    boxes()
    view(user, "image.zarr")
    view(user, np.zeros((4, 8, 8), "u1"))
    tab = user.panel.segment
    tab.method.setCurrentText("mars")
    tab.form.fill({"sigma": 0})
    user.push("Preview")
    assert tab.form.values() == {"sigma": "0", "h": str(bigseg.settle("image.zarr", bigseg.Mars()).h)}
    assert np.array_equal(user.viewer.layers["preview"].data, bigseg.segment("image.zarr", bigseg.Mars(sigma=0)))
    tab.image.setCurrentIndex(1)
    assert tab.form.values() == {"sigma": "0"}


def test_seeds_masks_and_all_channels_reach_the_method(user):
    truth, _ = boxes()
    bigseg.convert(ndimage.minimum_filter(truth, 5) * (truth == ndimage.maximum_filter(truth, 5)), "seeds.zarr")
    view(user, "image.zarr", "seeds.zarr", "truth.zarr")
    tab = user.panel.segment
    tab.method.setCurrentText("watershed")
    tab.inputs["seeds"].setCurrentText("seeds")
    tab.inputs["mask"].setCurrentText("truth")
    user.push("Preview")
    expected = bigseg.segment("image.zarr", bigseg.Watershed(), seeds="seeds.zarr", mask="truth.zarr")
    np.testing.assert_array_equal(user.viewer.layers["preview"].data, expected)
    assert expected.max() == 6
    tab.output.setText("out.zarr")
    assert {"--seeds", "--mask"} <= set(shlex.split(tab.command()))

    user.viewer.layers.clear()
    Path("mine.py").write_text("def both(block):\n    return (block[0] & block[1]).astype(int)\n")
    bigseg.convert(np.stack([np.isin(truth, (1, 2)), np.isin(truth, (2, 3))]), "two.zarr", axes="czyx")
    view(user, "two.zarr")
    tab.method.setCurrentText("custom")
    tab.form.fill({"function": "mine.py:both", "halo": 2})
    tab.all_channels.setChecked(True)
    user.push("Preview")
    assert np.array_equal(user.viewer.layers["preview"].data, truth == 2)
    assert "--channel" not in tab.command()


def test_a_run_shows_progress_and_can_be_cancelled_and_continued(user, monkeypatch):
    boxes()
    view(user, "image.zarr")
    tab, may_read, read = user.panel.segment, Event(), ZarrArray.read
    user.colours_at()  # From here on, the window shows what it has already read.
    monkeypatch.setattr(ZarrArray, "read", lambda *each: may_read.wait() and read(*each))
    tab.method.setCurrentText("threshold")
    tab.output.setText("walls.zarr")
    try:
        user.push("Run", wait=False)
        user.wait(lambda: tab.job.bar.maximum() > 0)
        user.push("Run", wait=False)
        assert tab.job.status.text() == "Wait for the running job, or cancel it."
        tab.job.cancel_button.click()
    finally:
        may_read.set()
    user.wait_for_jobs()
    assert tab.job.status.text().startswith("Cancelled") and not Path("walls.zarr").exists()
    user.push("Run")
    assert np.array_equal(user.viewer.layers["walls"].data[:] > 0, bigseg.open("image.zarr").values > 20)
    user.push("Run")
    assert "overwrite" in tab.job.status.text()


def test_objects_are_coloured_by_a_measurement(user):
    _, found = boxes()
    view(user, "image.zarr", "cells.zarr")
    user.viewer.dims.point = at(5, 0, 0)
    tab, places = user.panel.colour, [at(5, 28, 12), at(5, 28, 28), at(5, 12, 28), at(5, 43, 40)]
    [ground] = user.colours_at(places[3])
    tab.image.setCurrentText("image")
    user.push("Get measurements")
    tab.column.setCurrentText("volume")
    user.wait_for_jobs()
    volumes = np.bincount(found.ravel()) * SPACING.prod()
    np.testing.assert_array_equal(user.viewer.layers["volume"].data, np.where(found, volumes[found], np.nan))
    first, equal, larger, outside = user.colours_at(*places)
    assert first == equal != larger and outside == ground
    for column in ("surface_area", "intensity_mean"):
        tab.column.setCurrentText(column)
    user.wait_for_jobs()
    assert [layer.name for layer in user.viewer.layers] == ["image", "cells", "intensity_mean"]

    pandas.DataFrame({"label": [4, 5, 2], "fate": ["lives", "dies", "lives"]}).to_csv("fates.csv")
    tab.table.setText("fates.csv")
    user.push("Get measurements")
    assert tab.activity.status.text() == "dies: bluish green; lives: orange."
    lives, dies, also_lives, outside = user.colours_at(*places)
    assert lives == also_lives and outside == ground
    assert (np.argmax(lives), np.argmax(dies)) == (0, 1)


def test_an_edit_of_a_teravoxel_shows_at_every_zoom(user):
    ids, corner = np.kron([[[1, 2]]], np.ones((64, 64, 64), "u4")).astype("u4"), np.array([2048, 8192, 8192])
    write_sparse("cells.zarr", ids, corner, (1, 1, 1), is_labels=True)
    view(user, "cells.zarr")
    layer, left, right = user.viewer.layers["cells"], np.add(corner, 32), np.add(corner, (32, 32, 96))
    user.look_at(left, zoom=1.5)
    assert len(set(user.colours_at(left, right))) == 2
    user.push("Start")
    assert len(set(user.colours_at(left, right))) == 2
    user.push("merge")
    user.click(left)
    user.click(right)
    levels = set()
    for zoom in (1.5, 0.1):
        user.look_at(left, zoom)
        first, second, outside = user.colours_at(left, right, left - (0, 0, 96))
        assert first == second != outside
        levels.add(layer.data_level)
    assert len(levels) == 2


def test_a_result_of_track_shows_its_labels_and_its_tracks_also_in_3d(user):
    shape = (6, 24, 48)
    movie = np.stack([ball(shape, (3, 12, 8 + time), 3) + 2 * ball(shape, (3, 12, 30 + time), 3) for time in range(3)])
    bigseg.convert((100 * (movie > 0)).astype("u1"), "image.zarr", axes="tzyx", voxel_size=SPACING)
    bigseg.track(movie, "tracks", axes="tzyx", voxel_size=SPACING)
    view(user, "image.zarr", "tracks")
    _, labels, tracks = user.viewer.layers
    assert len(tracks.data) == 6
    for track, *position in tracks.data:
        assert labels.data[tuple(np.rint(labels.world_to_data(position)).astype(int))] == track
    user.push("Start")
    user.push("delete")
    user.click((2, *at(3, 12, 32)))
    assert [len(np.unique(labels.data[time])) for time in range(3)] == [3, 3, 2]
    user.viewer.dims.ndisplay = 3
    assert user.viewer.screenshot(canvas_only=True, flash=False)[..., :3].any()
    assert not labels.editable
