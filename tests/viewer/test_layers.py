"""What the plugin hands to napari. None of this needs napari itself."""

import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from math import prod
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import tifffile
import yaml
from support import ROOT, cli, foam, formats
from support.sparse import TERAVOXEL, write_sparse

import bigseg
from bigseg.geometry import Box
from bigseg.io import parquet
from bigseg.io.opening import open_image
from bigseg.io.readers.registry import SUFFIXES
from bigseg.io.selection import Selection
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.pipelines.proofreading import Proofreader
from bigseg.viewer import corrections, pyramids
from bigseg.viewer.colouring import coloured
from bigseg.viewer.measurements import objects_of
from bigseg.viewer.preview import Region
from bigseg.viewer.reader import layers_of
from bigseg.viewer.review import stops_against, stops_by_column
from bigseg.viewer.samples import samples_of

SPACING = (2, 0.3, 0.3)
MOVIE = np.random.default_rng(0).integers(1, 4000, (2, 2, 6, 20, 24)).astype(np.uint16)  # TCZYX


def opened(data, base=None, **options):
    return layers_of(data, Selection(**options), base)


def shown_of(layer):
    return layer[1]["metadata"]["bigseg"]


def blocks(shape, side):
    """Cubes with the ids 1, 2, 3…"""
    counts = [-(-size // side) for size in shape]
    ids = np.arange(1, prod(counts) + 1, dtype=np.uint32).reshape(counts)
    return np.kron(ids, np.ones((side,) * 3, np.uint32))[tuple(map(slice, shape))]


@pytest.fixture
def tiny_screen(monkeypatch):
    """Small volumes then need a pyramid, and are read in several pieces."""
    monkeypatch.setattr(pyramids, "_LONGEST_SIDE", 12)
    monkeypatch.setattr(pyramids, "_PIECE_VOXELS", 500)


def test_the_base_install_imports_neither_napari_nor_qt():
    script = """if True:
        import sys, bigseg
        from bigseg.cli.main import COMMANDS, build
        [getattr(bigseg, name) for name in bigseg.__all__]
        [build(name, *entry) for name, entry in COMMANDS.items()]
        print(*{name.partition(".")[0].lower() for name in sys.modules})
    """
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "bigseg" in loaded
    for word in ("napari", "npe2", "qt", "pyside", "vispy"):
        assert not [name for name in [*loaded, *project["dependencies"]] if word in name.lower()]


def test_viewing_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "napari.qt", None)
    monkeypatch.setenv("DISPLAY", ":unused")
    with pytest.raises(bigseg.BigsegError, match=r"pip install 'bigseg\[napari\]'"):
        bigseg.view(MOVIE[0, 0])
    if sys.platform == "linux":
        for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
            monkeypatch.delenv(name, raising=False)
        assert "needs a screen" in cli("view", "stack.tif", succeeds=False).stderr


def test_napari_is_offered_every_format():
    manifest = yaml.safe_load((ROOT / "bigseg/viewer/napari.yaml").read_text())
    [reader] = manifest["contributions"]["readers"]
    for suffix in (suffix for suffixes in SUFFIXES.values() for suffix in suffixes):
        assert any(fnmatch(f"stack{suffix}", pattern) for pattern in reader["filename_patterns"]), suffix


@pytest.mark.parametrize("path", ["a.ims", "a.xml", "a.ome.tif"])
def test_each_channel_is_a_layer_with_its_name_and_scale(path):
    if path == "a.ome.tif":
        sizes = {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", SPACING, strict=True)}
        tifffile.imwrite(path, MOVIE, metadata={"axes": "TCZYX", "Channel": {"Name": ["dye 0", "dye 1"]}, **sizes})
    else:
        {"a.ims": formats.imaris, "a.xml": formats.bdv}[path](path, MOVIE)
    layers = opened(path)
    assert [(keywords["name"], kind) for _, keywords, kind in layers] == [("dye 0", "image"), ("dye 1", "image")]
    for channel, (array, keywords, _) in enumerate(layers):
        assert np.array_equal(array, MOVIE[:, channel])
        assert keywords["scale"] == pytest.approx((1, *SPACING))
        assert keywords["contrast_limits"] == pytest.approx((0, 4000), abs=40)


def test_a_layer_is_indexed_as_an_array_is():
    [(array, _, _)] = opened(MOVIE[:, 0], axes="tzyx")
    for key in [1, (0, -1), np.s_[:, 2, 3:9], np.s_[..., ::-3], np.s_[1, ::2, ..., 5], np.s_[0, 3:3], (1, 2, 3, 4)]:
        assert np.array_equal(array[key], MOVIE[:, 0][key]), key


def test_a_file_without_a_pyramid_gets_levels_that_skip_voxels(tiny_screen):
    image = foam((9, 150, 301))
    tifffile.imwrite("a.tif", image)
    [(levels, _, _)] = opened("a.tif", voxel_size=(1, 0.5, 0.5))
    for level, (z, y, x) in zip(levels, [(1, 1, 1), (1, 2, 2), (2, 4, 4)], strict=True):
        assert np.array_equal(level, image[::z, ::y, ::x])
        assert np.array_equal(level[3, 5:30, 7:], image[::z, ::y, ::x][3, 5:30, 7:])


@pytest.mark.parametrize("kind", ["imaris", "bdv-h5", "bdv-n5", "n5"])
def test_the_levels_that_a_file_stores_are_used(kind, tiny_screen):
    full = MOVIE[:1, :1]
    half = full[0, 0, :, ::2, ::2] + 1  # No skipping of voxels gives this.
    if kind == "imaris":
        formats.imaris(path := "a.ims", full)
        formats.imaris("half.ims", half[None, None])
        with h5py.File(path, "a") as file, h5py.File("half.ims") as other:
            other.copy("DataSet/ResolutionLevel 0", file, "DataSet/ResolutionLevel 1")
    elif kind == "bdv-h5":
        formats.bdv(path := "a.xml", full)
        with h5py.File("a.h5", "a") as file:
            del file["s00/resolutions"]
            file["s00/resolutions"], file["t00000/s00/1/cells"] = [[1, 1, 1], [2, 2, 1]], half.view("i2")
    elif kind == "bdv-n5":
        formats.bdv(path := "a.xml", full, "n5")
        formats.n5("a.n5/setup0/timepoint0/s1", half)
        Path("a.n5/setup0/attributes.json").write_text('{"downsamplingFactors": [[1, 1, 1], [2, 2, 1]]}')
    else:
        formats.n5("a.n5/s0", full[0, 0])
        formats.n5("a.n5/s1", half)
        Path("a.n5/attributes.json").write_text('{"scales": [[1, 1, 1], [2, 2, 1]], "pixelResolution": [0.3, 0.3, 2]}')
        path = "a.n5"
    [(levels, _, _)] = opened(path)
    assert len(levels) == 2 and np.array_equal(levels[1], half)
    finest, level = bigseg.open(path), bigseg.open(path, dataset="1")
    assert level.attrs["voxel_size"] == pytest.approx((2, 0.6, 0.6))
    assert level.x[0] == pytest.approx(finest.x[:2].mean())
    with pytest.raises(bigseg.BigsegError, match="no level 2"):
        bigseg.open(path, dataset="2")


def test_an_array_from_bigseg_keeps_the_pyramid_of_its_store(tiny_screen):
    image = np.stack([foam((4, 40, 200), seed) for seed in range(2)])
    bigseg.convert(image, "a.zarr", axes="czyx", voxel_size=SPACING)
    [(levels, _, _)] = opened(bigseg.open("a.zarr", channel=1))
    assert np.array_equal(levels[1], bigseg.open("a.zarr", channel=1, dataset="1"))


@pytest.mark.slow
def test_a_teravoxel_is_opened_and_edited_by_reading_little(monkeypatch):
    ids, corner = blocks((32, 64, 64), 32), (2048, 8192, 8192)
    write_sparse("image.zarr", foam(ids.shape), corner, (1, 1, 1), is_labels=False)
    write_sparse("cells.zarr", ids, corner, (1, 1, 1), is_labels=True)
    sizes, read = [], ZarrArray.read
    monkeypatch.setattr(ZarrArray, "read", lambda *each: sizes.append((found := read(*each)).size) or found)

    [image] = opened("image.zarr")
    [labels] = opened("cells.zarr", shown_of(image))
    assert image[0][0].shape == labels[0][0].shape == TERAVOXEL
    assert 150 < image[1]["contrast_limits"][1] <= 255
    proofreader = Proofreader(shown_of(labels).image, "edits.txt")
    levels = corrections.corrected_arrays(shown_of(labels), proofreader)
    proofreader.merge([1, 2], at=[np.add(corner, 20)])
    proofreader.split(3, np.add(corner, [(15, 40, 7), (15, 40, 24)]))
    expected = np.kron([[1, 1, 1, 1], [3, 5, 4, 4]], np.ones((32, 16), int))
    for number, level in enumerate(levels[:5]):
        step = 2**number
        z, y, x = np.floor_divide(corner, step)
        assert np.array_equal(level[z, y : y + 64 // step, x : x + 64 // step], expected[::step, ::step])

    [(picture, known)] = corrections.training_pairs(shown_of(image), shown_of(labels), proofreader)
    assert set(np.unique(known)) == {0, 1, 3, 5}
    assert np.array_equal(picture[known == 1], foam(ids.shape)[:, :32].ravel())
    assert sum(sizes) < 2**27


@pytest.mark.slow
def test_the_samples_of_a_teravoxel_lie_in_its_specimen_or_in_the_mask():
    stain, corner = np.full((64, 128, 1024), 200, np.uint8), (1024, 4096, 12288)
    write_sparse("image.zarr", stain, corner, (1, 1, 1), is_labels=False)
    write_sparse("mask.zarr", stain[..., :128], corner, (1, 1, 1), is_labels=True)
    image, elsewhere = shown_of(opened("image.zarr")[0]), Region(0, Box.whole((8, 8, 8)))
    for mask, (least, most) in ((None, (700, 1024)), (shown_of(opened("mask.zarr", image)[0]), (0, 128))):
        samples = samples_of(image, image.image, elsewhere, mask)
        assert all(bigseg.open(sample).values.max() == 200 for sample in samples[::4])
        assert least <= np.ptp([sample.corner[2] for sample in samples]) <= most
    assert bigseg.settle(samples[:2], bigseg.Mars(), mask=mask.image).h == 2


def test_labels_lie_on_their_image_in_space_and_time():
    movie = np.stack([MOVIE[0, 0]] * 4)
    bigseg.convert(movie, "image.zarr", axes="tzyx", voxel_size=SPACING, origin=(10, 20, 30))
    bigseg.segment("image.zarr", bigseg.Threshold(level=3900), "image.zarr/labels/spots")
    bigseg.segment("image.zarr", bigseg.Threshold(level=3900), "part.zarr", time=2, roi="1:,5:,10:")
    tifffile.imwrite("bare.tif", (movie > 3900).astype(np.float32), metadata={"axes": "TZYX"}, photometric="minisblack")
    image, inner = opened("image.zarr")
    [part], [bare] = (opened(path, shown_of(image)) for path in ("part.zarr", "bare.tif"))
    assert [(layer[1]["name"], layer[2]) for layer in (inner, part, bare)] == [
        (name, "labels") for name in ("spots", "part", "bare")
    ]
    for layer in (image, inner, bare):
        assert (*layer[1]["scale"], *layer[1]["translate"]) == pytest.approx((1, *SPACING, 0, 10, 20, 30))
    assert np.array_equal(bare[0], movie > 3900) and bare[0].dtype.kind == "i"
    assert part[0].shape == (1, 5, 15, 14)
    assert part[1]["translate"] == pytest.approx((2, 12, 21.5, 33))
    assert [corrections.path_beside(shown_of(layer), "edits.txt") for layer in (inner, bare)] == [
        str(Path(name).absolute()) for name in ("image.spots.edits.txt", "bare.edits.txt")
    ]


def test_tables_become_tracks_or_points():
    Path("tracks").mkdir()
    Path("tracks/tracks.csv").write_text(
        "time,track,parent,z_um,y_um,x_um\n0,1,0,1,2,3\n1,2,1,1,2,2\n1,3,1,1,2,4\n1,4,9,0,0,0\n"
    )
    [(rows, keywords, kind)] = opened("tracks")
    assert (kind, keywords["graph"]) == ("tracks", {2: [1], 3: [1]})
    assert rows[:2].tolist() == [[1, 0, 1, 2, 3], [2, 1, 1, 2, 2]]
    Path("spots.csv").write_text("z (voxel),y (voxel),x (voxel)\n1,10,20\n")
    [(rows, _, kind)] = opened("spots.csv", shown_of(opened(MOVIE[0, 0], voxel_size=SPACING)[0]))
    assert kind == "points" and np.allclose(rows, [[2, 3, 6]])


@pytest.mark.parametrize("fill", [0, 7, np.nan, np.inf])
def test_an_image_of_one_value_has_a_display_range(fill):
    [(_, keywords, _)] = opened(np.full((3, 8, 8), fill, np.float32))
    low, high = keywords["contrast_limits"]
    assert -np.inf < low < high < np.inf


@pytest.mark.parametrize(
    "text",
    ["label,time,Score\n1,0,0.5\n2,0,\n1,1,20\n", "\ufeffLabel;Time;score\r\n1;1;20\r\n1;0;0,5\r\n2;0;\r\n;;\r\n"],
)
def test_objects_take_the_values_of_a_users_table(text):
    ids = np.stack([blocks((2, 2, 6), 2)] * 2)
    Path("table.csv").write_text(text, newline="")
    labels = shown_of(opened(ids, axes="tzyx")[0])
    (array, _, _), _ = coloured(labels, objects_of(labels, "table.csv"), "score")
    np.testing.assert_array_equal(array[:, 0, 0, ::2], [[0.5, np.nan, np.nan], [20, np.nan, np.nan]])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [1], "size": [3]}, "needs a column called time"),
        ({"label": [1, 1], "time": [0, 0]}, "several rows"),
        ({"label": ["first"], "time": [0]}, "a number in each row"),
    ],
)
def test_a_table_that_does_not_name_its_objects_is_refused(columns, message):
    pandas.DataFrame(columns).to_parquet("table.parquet")
    with pytest.raises(bigseg.BigsegError, match=message):
        objects_of(shown_of(opened(np.ones((2, 2, 2, 2), np.uint32), axes="tzyx")[0]), "table.parquet")


@pytest.mark.slow
def test_tables_that_stay_on_disk_give_the_same_order_and_colours(monkeypatch):
    truth = np.stack([blocks((4, 9, 14), 4)] * 2)
    found = np.where(truth == 2, 1, truth)
    truth[1][truth[1] == 7] = 0
    results = []
    for most_rows in (1000, 5):
        monkeypatch.setattr(parquet, "MOST_ROWS_IN_MEMORY", most_rows)
        true, labels = (shown_of(opened(each, axes="tzyx")[0]) for each in (truth, found))
        stops = [stops_against(labels, true, "")[:5], stops_by_column(labels, "largest", "")[:2]]
        objects = objects_of(labels)
        assert isinstance(objects, pandas.DataFrame) == (most_rows == 1000)
        results.append([{(stop.time, stop.own_label, stop.label, stop.box) for stop in each} for each in stops])
        assert coloured(labels, objects, "voxels")[0][0][1, 0, 0, ::4].tolist() == [128, 128, 64, 32]
    assert results[0] == results[1]
    assert {stop[:3] for stop in results[0][0]} == {(0, 1, 1), (0, 2, 1), (1, 1, 1), (1, 2, 1), (1, 7, 7)}


def test_only_corrected_and_approved_objects_are_learned_from():
    ids = blocks((8, 16, 24), 8)
    image, labels = (shown_of(opened(each)[0]) for each in (foam(ids.shape), ids))
    proofreader = Proofreader(open_image(ids, Selection()), "edits.txt")
    with pytest.raises(bigseg.BigsegError, match="approve some objects first"):
        corrections.training_pairs(image, labels, proofreader)
    proofreader.approve([1, 2])
    proofreader.erase([2])
    proofreader.merge([3, 6])
    proofreader.approve([4])
    proofreader.undo()
    [(_, known)] = corrections.training_pairs(image, labels, proofreader)
    assert known[0, ::8, ::8].tolist() == [[1, 0, 3], [0, 0, 3]]


def test_cells_from_seeds_can_be_reviewed_by_their_confidence():
    image, truth = bigseg.simulate(bigseg.Tissue(shape=(16, 48, 48)))
    cells = bigseg.segment(image, bigseg.Cells(diameter=6, elongation=1, black=0, white=150), "cells.zarr", seeds=truth)
    stops = stops_by_column(shown_of(opened("cells.zarr")[0]), "least confident", "")
    assert {stop.label for stop in stops} == set(np.unique(cells)) - {0}
