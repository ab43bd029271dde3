import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import tifffile
from scipy import ndimage
from support import ball, cli, snapshot
from support.browser import opened
from support.lineages import POSITION, lattice, links_of, simulated, tracked
from support.processes import Background

import bigseg
from bigseg.io import points


@pytest.fixture(scope="module")
def movie(tmp_path_factory):
    folder = tmp_path_factory.mktemp("movie")
    bigseg.simulate(bigseg.TimeLapse(shape=(20, 96, 96), times=12, cycle=15, seed=21), folder)
    options = {"geff": True, "ctc": True, "interval": "2 min"}
    bigseg.track(folder / "truth.zarr", folder / "tracks", image=folder / "image.zarr", **options)
    return folder


def balls(frames, shape=(16, 64, 96)):
    """Labels from a list, per frame, of centres with radii."""
    labels = np.zeros((len(frames), *shape), np.uint16)
    for frame, objects in zip(labels, frames, strict=True):
        for label, (*centre, radius) in enumerate(objects, 1):
            frame[ball(shape, centre, radius)] = label
    return labels


def track_labels(labels, **options):
    return bigseg.track(labels, "tracks", axes="TZYX", voxel_size=(1, 1, 1), overwrite=True, **options)


STILL = [(8, y, x, 5) for y in (10, 32, 54) for x in (10, 40, 51, 85)]


def test_the_simulated_table_describes_the_simulated_labels(movie):
    truth, labels = pandas.read_csv(movie / "lineage.csv"), bigseg.open(movie / "truth.zarr").values
    voxels = np.rint(truth[POSITION].to_numpy() / (1, 0.5, 0.5)).astype(int)
    assert np.array_equal(labels[truth.time, *voxels.T], truth.label)
    assert sum(len(np.unique(frame)) - 1 for frame in labels) == len(truth)
    assert set(truth[truth.parent > 0].groupby("parent").track.nunique()) == {2}


def test_the_simulation_is_the_same_in_any_blocks_and_beyond_its_period():
    simulation = bigseg.TimeLapse(shape=(1, 330, 330), times=2, drift=20)
    whole, cut = bigseg.simulate(simulation), bigseg.simulate(simulation, block=(1, 100, 70))
    assert all(np.array_equal(one, other) for one, other in zip(whole, cut, strict=True))
    truth = pandas.concat(map(pandas.DataFrame, simulation.lineage()))
    assert not truth.duplicated(["time", "label"]).any()
    assert max(np.linalg.norm(np.subtract(*link)[1:]) for link in links_of(truth)) < 45


def test_labels_are_tracked_and_renumbered(movie):
    scores = bigseg.evaluate_tracks(movie / "lineage.csv", movie / "tracks")
    assert scores.link_f1 > 0.99
    assert scores.division_f1 > 0.9
    table = pandas.read_csv(movie / "tracks/tracks.csv")
    before, after = (bigseg.open(movie / name).values for name in ("truth.zarr", "tracks/labels.zarr"))
    for row in table.sample(100, random_state=0).itertuples():
        is_inside = before[row.time] == row.label
        assert np.array_equal(is_inside, after[row.time] == row.track)
        assert np.allclose(
            np.multiply(ndimage.center_of_mass(is_inside), (1, 0.5, 0.5)), [row.z_um, row.y_um, row.x_um]
        )


def test_the_summary_agrees_with_the_table(movie):
    table, summary = (pandas.read_csv(movie / "tracks" / name) for name in ("tracks.csv", "summary.csv"))
    summary, tracks = summary.set_index("track").sort_index(), table.groupby("track")
    minutes = 2 * (tracks.time.max() - tracks.time.min())
    steps = np.sqrt((tracks[POSITION].diff() ** 2).sum(axis=1))
    assert set(summary.time_unit) == {"minute"}
    assert np.array_equal(summary.duration, minutes)
    assert np.allclose(summary.speed, steps.groupby(table.track).sum() / minutes, equal_nan=True)
    assert np.allclose(summary.growth, (tracks.volume.last() - tracks.volume.first()) / minutes, equal_nan=True)
    assert summary.growth.median() > 0
    assert np.array_equal(summary.fate == "divides", summary.index.isin(table.parent))


def test_cycle_lengths_are_the_true_ones():
    truth = simulated(seed=22, times=40, cycle=12, speed=0.3)
    table = tracked(truth, interval="30 s")
    true, own = (each[(each.parent > 0) & each.track.isin(each.parent)].groupby("track") for each in (truth, table))
    found = pandas.read_csv("tracks/summary.csv").cycle_length.dropna()
    born = table.groupby("track").time.min()
    assert sorted(found) == sorted(30 * (table.groupby("parent").time.min() - born)[list(own.groups)])
    assert len(found) == pytest.approx(true.ngroups, rel=0.03)
    assert found.median() == 30 * true.size().median()


def test_the_exports_pass_their_validators(movie):
    validate = pytest.importorskip("ctc_metrics.scripts.validate")
    import geff
    from geff.validate.data import ValidationConfig

    assert validate.validate_sequence(str(movie / "tracks/ctc"), threads=1) == {"Valid": 1}
    geff.validate_structure(movie / "tracks/tracks.geff")
    checks = ValidationConfig(graph=True, lineage=True, tracklet=True)
    graph, metadata = geff.read(movie / "tracks/tracks.geff", data_validation=checks, backend="networkx")
    table = pandas.read_csv(movie / "tracks/tracks.csv", engine="pyarrow")
    assert {tuple(tuple(graph.nodes[n][a] for a in "tzyx") for n in edge) for edge in graph.edges} == links_of(table)
    assert (metadata.axes[0].scale, metadata.axes[0].scaled_unit, metadata.axes[1].unit) == (2, "minute", "micrometer")
    for export in ("ctc", "tracks.geff"):
        assert bigseg.evaluate_tracks(movie / "tracks", movie / "tracks" / export).tra == 1


def test_a_table_corrected_by_hand_is_scored_as_it_is_now(movie):
    shutil.copytree(movie / "tracks", "edited")
    table = pandas.read_csv("edited/tracks.csv")
    table.assign(track=table.track + 1, parent=table.parent + (table.parent > 0)).to_csv("edited/tracks.csv")
    assert bigseg.evaluate_tracks(movie / "tracks/ctc", "edited").tra == 1


def test_empty_frames_are_bridged_in_2d():
    validate = pytest.importorskip("ctc_metrics.scripts.validate")
    labels = balls([[], STILL, STILL, [], STILL, STILL, []])[:, 8]
    result = bigseg.track(labels, "tracks", axes="TYX", ctc=True)
    assert (result.tracks, result.gaps) == (12, 12)
    assert np.array_equal(bigseg.open("tracks/labels.zarr").values[:, 0] > 0, labels > 0)
    assert tifffile.imread("tracks/ctc/mask001.tif").shape == (64, 96)
    with pytest.warns(UserWarning, match="Empty frame"):
        assert validate.validate_sequence("tracks/ctc", threads=1) == {"Valid": 1}


def test_a_single_volume_has_a_track_per_object():
    assert bigseg.track(balls([STILL])[0], "tracks").table().track.tolist() == list(range(1, 13))


@pytest.mark.parametrize("frames", [1, 2])
def test_a_split_is_flagged_and_healed(frames):
    labels = balls([STILL] * 10)
    half = labels[4 : 4 + frames, :, :32]
    half[half == 6] = 99
    result = track_labels(labels)
    assert (result.tracks, result.divisions, result.splits) == (12, 0, frames)
    assert pandas.read_csv("tracks/faults.csv").query("fault == 'split'").time.tolist() == [4, 5][:frames]
    healed = bigseg.open("tracks/labels.zarr").values
    assert np.array_equal(healed[4], healed[0])


def test_a_merge_is_flagged_and_both_cells_go_on():
    labels = balls([STILL] * 10)
    labels[4][labels[4] == 7] = 6
    result = track_labels(labels)
    assert (result.divisions, result.merges) == (0, 1)
    assert pandas.read_csv("tracks/faults.csv")[["time", "fault", "label"]].values.tolist() == [[4, "merge", 6]]
    assert result.table().query("time != 4").groupby("label").track.nunique().eq(1).all()


def test_volume_and_brightness_tell_apart_what_positions_cannot():
    """Two cells trade places in each frame, amid others that move as far."""
    random = np.random.default_rng(0)
    frames = []
    for time in range(12):
        others = [
            (8, y + random.integers(-5, 6), x + random.integers(-5, 6), 3) for y in (10, 54) for x in range(10, 90, 18)
        ]
        frames.append([(8, 32, 40 + 8 * (time % 2), 3), (8, 32, 48 - 8 * (time % 2), 3), *others])
    labels = balls(frames)
    image = np.r_[0, 50, 400, random.integers(50, 400, 10)].astype(np.uint16)[labels]
    assert track_labels(labels).table().groupby("label").track.nunique()[1] > 1
    assert track_labels(labels, image=image).table().groupby("label").track.nunique().eq(1).all()
    labels = balls([[(*objects[0][:3], 2), (*objects[1][:3], 4), *objects[2:]] for objects in frames])
    assert track_labels(labels).table().groupby("label").track.nunique()[[1, 2]].eq(1).all()


@pytest.mark.slow
def test_the_command_gives_the_same_on_other_workers_and_after_a_kill(movie):
    arguments = "track", movie / "truth.zarr", "again", "--image", movie / "image.zarr", "--interval", "2 min"
    options = "--block", "20,48,64", "--workers", 2, "--threads", 1
    with Background(*arguments, *options, pauses=[("link", 0)]) as run:
        run.wait_for_pause()
    assert not Path("again/tracks.csv").exists()
    result = cli(*arguments, "--json", "--verbose")
    assert "done before" in result.stderr
    assert json.loads(result.stdout)["objects"] == len(pandas.read_csv("again/tracks.csv"))
    for name in ("tracks.csv", "summary.csv", "faults.csv"):
        assert Path("again", name).read_bytes() == (movie / "tracks" / name).read_bytes()
    assert np.array_equal(bigseg.open("again/labels.zarr"), bigseg.open(movie / "tracks/labels.zarr"))


def test_a_table_is_read_in_pieces_as_it_is_whole(monkeypatch):
    table = lattice(range(3), 3)[["time", *POSITION]]
    expected = tracked(table)
    monkeypatch.setattr(points, "PIECE", 10)
    text = table.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    Path("excel.csv").write_text("Exported points\n\n" + text, encoding="utf-8-sig")
    table.to_parquet("points.parquet")
    for source in ("excel.csv", "points.parquet", table):
        pandas.testing.assert_frame_equal(bigseg.track(source, "tracks", overwrite=True).table(), expected)
    Path("bad.csv").write_text(text + "2;1;oops;1\n")
    with pytest.raises(bigseg.BigsegError, match=r"Line 83 of bad\.csv"):
        bigseg.track("bad.csv", "other")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: pandas.concat([table, table[3:4]]), {}, "duplicate point at time 0"),
        (lambda table: table.drop(columns="time"), {}, "needs a column called time"),
        (lambda table: table[:0], {}, "nothing to track"),
        (lambda table: table.assign(x_um=np.nan), {}, "no number"),
        (lambda table: table, {"ctc": True}, "need labels"),
        (lambda table: table, {"interval": "soon"}, "a number and a unit"),
        (lambda table: table, {"roi": "0:1,0:1,0:1"}, "within an image"),
    ],
)
def test_bad_points_are_refused(change, options, message):
    with pytest.raises(bigseg.BigsegError, match=message):
        bigseg.track(change(lattice(range(2), 2)), "tracks", **options)
    assert not snapshot()


def test_results_and_inputs_are_not_replaced_unasked():
    tracked(lattice(range(3), 2), geff=True)
    before = snapshot()
    with pytest.raises(bigseg.BigsegError, match="overwrite=True"):
        bigseg.track(lattice(range(4), 2), "tracks")
    with pytest.raises(bigseg.BigsegError, match="would change the input"):
        bigseg.track("tracks/tracks.csv", "tracks", overwrite=True)
    assert bigseg.track(lattice(range(4), 2), "other", dry_run=True).stages
    assert snapshot() == before
    tracked(lattice(range(4), 2))
    assert not Path("tracks/tracks.geff").exists()


@pytest.mark.slow
def test_the_page_shows_the_tree_and_the_doubts_and_keeps_names_as_text():
    name = "<img src=x onerror=alert(1)>{{7}}.csv"
    simulated(seed=23, speed=2, times=15).to_csv("points.csv", index=False)
    result = bigseg.track(shutil.move("points.csv", name), "tracks")
    with opened("tracks/report.html") as page:
        assert page.locator("h1").inner_text() == f"Tracks of {name}"
        assert page.locator("#tree path").count() == result.tracks
        assert page.locator("#divisions").inner_text() == str(result.divisions)
        assert page.locator("tr[id]").count() == page.locator("#tree circle").count() == result.doubtful_links > 0
        page.locator("#tree circle").last.click()
        assert page.locator("tr:target").count() == 1


def test_a_large_table_is_tracked_and_scored_as_parts_and_as_a_dask_frame():
    """`measure` gives a table of many rows in these two forms."""
    import dask.dataframe

    table = lattice(range(4))
    expected = tracked(table)
    lazy = dask.dataframe.from_pandas(table, npartitions=3)
    lazy.to_parquet("points.parquet", write_index=False)
    for source in (lazy, "points.parquet"):
        assert bigseg.track(source, "tracks", overwrite=True).table().equals(expected)
        assert bigseg.evaluate_tracks(source, "tracks") == bigseg.evaluate_tracks(table, "tracks")
