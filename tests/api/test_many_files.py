"""`each` and --each: independent files, side by side."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
import tifffile
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.segmentation import find_boundaries
from support import ROOT, assert_same_regions, ball, cli, foam, snapshot
from support.commands import subcommands_of
from support.dying import die_after

import bigseg
from bigseg.cli.building import build
from bigseg.cli.main import COMMANDS
from bigseg.workflows.many_files.calls import OUTPUTS
from bigseg.workflows.many_files.listing import list_files

LEVEL = 150
METHOD = bigseg.Threshold(level=LEVEL, connectivity=6)
# Each stack with its voxel size.
STACKS = {
    "a": (foam((10, 30, 40), 1), (1, 0.5, 0.5)),
    "b [2]": (foam((6, 50, 20), 2), (2, 0.25, 0.25)),
    "=c": (foam((14, 24, 24), 3).astype("u2"), (1, 1, 1)),
}


def save(path, voxels, voxel_size=(1, 1, 1)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    z, y, x = voxel_size
    metadata = {"axes": "ZYX", "spacing": z, "unit": "um"}
    tifffile.imwrite(path, voxels, imagej=True, resolution=(1 / x, 1 / y), metadata=metadata)


def reference(name):
    return ndimage.label(STACKS[name][0] > LEVEL)[0]


def segment_all(out="labels/{name}.zarr", method=METHOD, **options):
    return bigseg.each(bigseg.segment, "raw", method, out, **options)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _stacks():
    for name, (voxels, voxel_size) in STACKS.items():
        save(f"raw/{name}.tif", voxels, voxel_size)
    Path("raw/notes.txt").write_text("Monday")
    Path("raw/._a.tif").write_text("left by a Mac")


@pytest.mark.parametrize("options", [{}, pytest.param({"workers": 2, "threads": 1}, marks=pytest.mark.slow)])
def test_files_of_any_shapes_and_voxel_sizes_come_to_one_table(options):
    outcomes = segment_all(block=(4, 16, 16), **options)
    for name in STACKS:
        assert_same_regions(outcomes.results[name].values, reference(name))
    bigseg.each(bigseg.measure, "labels", "objects.parquet", image="raw/{name}.*")
    table = pandas.read_parquet("objects.parquet")
    assert table.columns[0] == "file"
    for name, (voxels, voxel_size) in STACKS.items():
        rows, is_object = table[table.file == name], reference(name) > 0
        assert len(rows) == reference(name).max()
        assert rows.volume.sum() == pytest.approx(is_object.sum() * np.prod(voxel_size))
        assert (rows.intensity_mean * rows.voxels).sum() == pytest.approx(voxels[is_object].sum())


def test_all_files_are_under_way_before_the_first_is_finished():
    class Watcher(bigseg.Callback):
        def on_start(self, event):
            finished.append(len(list(Path().glob("labels/*.zarr"))))

    finished = []
    segment_all(callback=Watcher())
    assert finished == [0, 0, 0]


def test_a_bad_file_is_listed_and_the_others_go_on():
    Path("raw/broken.tif").write_bytes(b"II*\0 cut short")
    save("raw/nan.tif", np.full((5, 8, 8), np.nan, "f4"))
    command = ["segment", "threshold", "raw", "labels/{name}.zarr", "--level", LEVEL, "--each", "--json"]
    result = cli(*command, succeeds=False)
    facts = json.loads(result.stdout)
    assert facts["files"].keys() == STACKS.keys()
    assert facts["files"]["a"]["written"] == ["labels/a.zarr"]
    assert facts["failed"].keys() == {"broken", "nan"}
    assert re.search(r"Error: 5 file\(s\): 3 done, 2 failed.\n  broken: .*\n  nan: .*NaN", result.stderr)
    assert sorted(os.listdir("labels")) == sorted(f"{name}.zarr" for name in STACKS)


def test_finished_files_are_skipped_and_new_ones_join_the_table():
    segment_all()
    Path("labels/late.tif").write_bytes(b"still being copied")
    with pytest.raises(bigseg.FilesFailed, match="late: ") as failure:
        bigseg.each(bigseg.measure, "labels", "objects.csv", contacts="contacts/{name}.csv")
    assert failure.value.outcomes.results.keys() == STACKS.keys()
    assert set(pandas.read_csv("objects.csv").file) == {"a", "b [2]", "'=c"}  # No spreadsheet may run the last.

    before = stamps("labels/a.zarr") | stamps("contacts")
    assert sorted(segment_all().skipped) == sorted(STACKS)
    save("labels/late.tif", reference("a").astype("u2"))
    shutil.rmtree("labels/=c.zarr")
    outcomes = bigseg.each(bigseg.measure, "labels", "objects.csv", contacts="contacts/{name}.csv")
    assert outcomes.skipped == ["a", "b [2]"]
    assert set(pandas.read_csv("objects.csv").file) == {"a", "b [2]", "late"}
    assert before.items() <= (stamps("labels/a.zarr") | stamps("contacts")).items()


def test_a_changed_input_or_setting_is_not_taken_for_finished():
    segment_all()
    bigseg.each(bigseg.measure, "labels", "objects.parquet")
    bigseg.each(bigseg.measure, "labels", "tables/{name}.csv")
    before = snapshot()
    with pytest.raises(bigseg.FilesFailed, match="3 failed"):
        segment_all(method=bigseg.Threshold(level=90))
    with pytest.raises(bigseg.BigsegError, match=r"objects\.parquet exists"):
        bigseg.each(bigseg.measure, "labels", "objects.parquet", image="raw/{name}.tif")
    with pytest.raises(bigseg.FilesFailed, match="3 failed"):
        bigseg.each(bigseg.measure, "labels", "tables/{name}.csv", image="raw/{name}.tif")
    assert snapshot() == before

    save("raw/a.tif", *STACKS["b [2]"])
    assert sorted(segment_all(overwrite=True).skipped) == ["=c", "b [2]"]
    assert sorted(bigseg.each(bigseg.measure, "labels", "objects.parquet").skipped) == ["=c", "b [2]"]
    assert sum(pandas.read_parquet("objects.parquet").file == "a") == reference("b [2]").max()


def test_a_table_that_was_edited_is_not_replaced():
    segment_all()
    bigseg.each(bigseg.measure, "labels", "objects.csv")
    with open("objects.csv", "a") as file:
        file.write("a remark\n")
    with pytest.raises(bigseg.BigsegError, match="has been changed"):
        bigseg.each(bigseg.measure, "labels", "objects.csv")


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "count", "finished"), [(r"\.bigseg/.*complete", 2, 0), (r"moved .*\.zarr$", 2, 2)])
def test_segmenting_continues_after_a_kill(moment, count, finished):
    command = ["segment", "threshold", "raw", "labels/{name}.zarr", "--level", LEVEL, "--connectivity", 6, "--each"]
    die_after(moment, count, *command)
    published = [stamps(path) for path in Path("labels").glob("*.zarr")]
    assert len(published) == finished
    assert len(json.loads(cli(*command, "--json").stdout)["skipped"]) == finished
    assert all(before.items() <= stamps("labels").items() for before in published)
    assert len(os.listdir("labels")) == len(STACKS)
    for name in STACKS:
        assert_same_regions(bigseg.open(f"labels/{name}.zarr").values, reference(name))


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "count"), [(r"contacts/[^.].*\.csv$", 2), (r"/objects\.csv$", 1)])
def test_measuring_continues_after_a_kill(moment, count):
    segment_all()
    bigseg.each(bigseg.measure, "labels", "expected.csv")
    command = ["measure", "labels", "objects.csv", "--contacts", "contacts/{name}.csv", "--each"]
    die_after(moment, count, *command)
    assert json.loads(cli(*command, "--json").stdout)["skipped"]
    assert Path("objects.csv").read_text() == Path("expected.csv").read_text()


@pytest.mark.parametrize(
    ("files", "out", "message"),
    [
        ("raw", "labels.zarr", r"All files would be written to labels\.zarr.*'labels/\{name\}\.zarr'"),
        ("*/a.tif", "labels/{name}.zarr", r"other/a\.tif and raw/a\.tif would both be written to labels/a\.zarr"),
        ("other", "labels/{name}.zarr", r"other/A\.npy and other/a\.tif would both"),
        ("raw", "labels/{folder}.zarr", "would both"),
        ("raw/*.czi", "labels/{name}.zarr", "No file matches"),
        ("absent", "labels/{name}.zarr", "does not exist"),
        ("raw/{name}.tif", "labels/{name}.zarr", "Give the files as a folder or a glob"),
        (np.zeros((3, 3, 3)), "labels/{name}.zarr", "not as ndarray"),
    ],
)
def test_a_call_that_cannot_work_is_refused_before_anything_is_written(files, out, message):
    save("other/a.tif", *STACKS["a"])
    np.save("other/A.npy", STACKS["a"][0])
    before = snapshot()
    with pytest.raises(bigseg.BigsegError, match=message):
        bigseg.each(bigseg.segment, files, METHOD, out, overwrite=True)
    assert snapshot() == before


def test_files_of_one_name_are_told_apart_by_their_folders():
    save("other/a.tif", *STACKS["=c"])
    bigseg.each(bigseg.segment, "*/a.tif", METHOD, "labels/{folder}/{name}.zarr")
    bigseg.each(bigseg.measure, "labels/*/*.zarr", "objects.csv")
    counts = pandas.read_csv("objects.csv").file.value_counts().to_dict()
    assert counts == {"labels/other/a.zarr": reference("=c").max(), "labels/raw/a.zarr": reference("a").max()}


def test_results_among_the_inputs_are_not_taken_for_inputs():
    segment_all("raw/{name}_labels.tif")
    assert sorted(segment_all("raw/{name}_labels.tif").skipped) == sorted(STACKS)


def test_which_files_a_folder_holds_and_their_stems():
    for name in (
        "a.ome.tif",
        "b.v2.nii.gz",
        "c.CZI",
        "c.xml",
        "d.ome.zarr/zarr.json",
        "d.zarr.bigseg/owner",
        "sub/e.tif",
    ):
        Path("mixed", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mixed", name).touch()
    Path("mixed/d.ome.zarr/labels/cells").mkdir(parents=True)
    os.symlink("a.ome.tif", "mixed/link.tif")
    assert [file.name for file in list_files("mixed/")] == ["a", "b.v2", "c", "d", "link"]
    assert [file.name for file in list_files("mixed/d*")] == ["d"]
    assert [file.name for file in list_files("mixed/*/labels/cells")] == ["d"]
    assert [file.name for file in list_files("mixed/d.ome.zarr")] == ["d"]
    assert [file.name for file in list_files(".")] == ["mixed", "raw"]


def test_settings_are_chosen_once_for_all_and_bad_files_have_no_say():
    shutil.rmtree("raw")
    stacks = {"bright": STACKS["a"][0], "dim": STACKS["b [2]"][0] // 2, "usual": STACKS["a"][0] // 4 * 3}
    for (name, voxels), size in zip(stacks.items(), (1, 2, 3), strict=True):
        save(f"raw/{name}.tif", voxels, (size, 1, 1))
    save("raw/nan.tif", np.full((5, 8, 8), np.nan, "f4"))
    Path("raw/broken.tif").write_bytes(b"II*\0 cut short")
    level = threshold_otsu(stacks["usual"])
    assert threshold_otsu(stacks["dim"]) < level < threshold_otsu(stacks["bright"])
    with pytest.raises(bigseg.FilesFailed, match="3 done, 2 failed"):
        segment_all(method=bigseg.Threshold(), settle=True)
    for name, voxels in stacks.items():
        assert np.array_equal(bigseg.open(f"labels/{name}.zarr") > 0, voxels > level)
    again = cli("segment", "threshold", "raw", "labels/{name}.zarr", "--each", "--settle", succeeds=False)
    assert f"All files get --level {level}" in again.stderr
    assert "3 finished before, 2 failed" in again.stderr


def test_the_options_of_a_method_may_name_each_files_own():
    class Listed(bigseg.Method):
        name = "listed"
        levels: str

        def segment(self, run, stack):
            return bigseg.Threshold(level=float(Path(self.levels).read_text())).segment(run, stack)

    for level, name in enumerate(STACKS, 100):
        Path(f"{name}.txt").write_text(str(level))
    with pytest.raises(bigseg.BigsegError, match="gives all files one method"):
        segment_all(method=Listed(levels="{name}.txt"), settle=True)
    results = segment_all(method=Listed(levels="{name}.txt")).results
    for level, (name, (voxels, _)) in enumerate(STACKS.items(), 100):
        assert np.array_equal(results[name] > 0, voxels > level)


@pytest.mark.slow
def test_the_example_takes_a_folder_of_two_channel_stacks_to_one_table():
    truths = {}
    for seed, (name, shape, size) in enumerate([("a.tif", (32, 96, 96), 0.25), ("b.zarr", (32, 72, 88), 0.3)]):
        voxel_size = (0.5, size, size)
        simulated = bigseg.simulate(bigseg.Tissue(shape=shape, voxel_size=voxel_size, seed=seed, diameter=7))
        membranes, truth = (each.values for each in simulated)
        depth = ndimage.distance_transform_edt(~find_boundaries(truth) & (truth > 0), voxel_size)
        cells = [cell for cell in np.unique(truth)[1:] if depth[truth == cell].max() > 1]
        centres = ndimage.maximum_position(depth, truth, cells)
        stain = np.any([ball(shape, centre, 1.4, voxel_size) for centre in centres], axis=0)
        stain = np.random.default_rng(seed).poisson(5 + 100 * ndimage.gaussian_filter(stain * 1.0, 0.7))
        bigseg.convert(np.stack([membranes, stain.astype("u1")]), f"raw2/{name}", axes="CZYX", voxel_size=voxel_size)
        truths[name[0]] = np.array([np.sum(truth == cell) * np.prod(voxel_size) for cell in cells])
    subprocess.run([sys.executable, ROOT / "examples/cells_and_nuclei.py", "raw2", "results"], check=True)
    table = pandas.read_csv("results/cells_and_nuclei.csv")
    assert (table.nucleus_label == table.label).all()
    assert (table.nucleus_share > 0.9).all()
    assert table.nucleus_volume.median() == pytest.approx(4 / 3 * np.pi * 1.4**3, rel=0.25)
    for name, volumes in truths.items():
        rows = table[table.file == name]
        assert len(rows) == len(volumes)
        assert rows.volume.median() == pytest.approx(np.median(volumes), rel=0.15)


def test_a_dry_run_plans_all_files_and_writes_nothing():
    before = snapshot()
    plans = [bigseg.segment(f"raw/{name}.tif", METHOD, "alone.zarr", dry_run=True) for name in STACKS]
    assert segment_all(dry_run=True).tasks == sum(plan.tasks for plan in plans)
    assert snapshot() == before


def test_a_function_of_ones_own():
    def count(path, level, client):
        return int(bigseg.segment(path, bigseg.Threshold(level=level, connectivity=6), client=client).max())

    assert bigseg.each(count, "raw", LEVEL).results == {name: reference(name).max() for name in STACKS}
    with pytest.raises(bigseg.BigsegError, match=r"Cannot call count .* 'level'"):
        bigseg.each(count, "raw")


def test_printed_results_come_file_by_file():
    for name in STACKS:
        save(f"truth/{name}.tif", reference(name).astype("u2"), STACKS[name][1])
    segment_all()
    facts = json.loads(cli("evaluate", "truth/{name}.tif", "labels", "--each", "--json").stdout)
    assert {name: scores["vji"] for name, scores in facts["files"].items()} == dict.fromkeys(STACKS, 1)
    assert re.search(r"\na\nAxes +ZYX\nShape +10 × 30 × 40\n", cli("info", "raw", "--each").stdout)


def test_a_bad_option_is_told_once():
    said = cli("segment", "mars", "raw", "{name}.zarr", "--h", "-1", "--each", succeeds=False).stderr
    assert re.fullmatch(r"Error: Invalid --h '-1': .*\n", said)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_that_reads_volumes_takes_each_and_its_outputs_are_known(name):
    command = build(name, *COMMANDS[name])
    for each in subcommands_of(command) or [command]:
        parameters = {parameter.name: parameter for parameter in each.params}
        assert ("each" in parameters) == (
            name not in ("benchmark", "clean", "demo", "doctor", "simulate", "train", "view")
        )
        if "each" in parameters and "overwrite" in parameters:
            assert parameters.keys() & set(OUTPUTS)
            assert inspect.signature(getattr(bigseg, name.replace("-", "_"))).parameters.keys() & set(OUTPUTS)


def test_a_dry_run_says_that_it_plans_several_volumes():
    plans = [bigseg.segment(f"raw/{name}.tif", METHOD, "alone.zarr", dry_run=True) for name in STACKS]
    plan = segment_all(dry_run=True)
    assert (plan.volumes, plan.blocks, plan.shape) == (3, 3, (10, 30, 40))
    assert plan.scratch_bytes == sum(each.scratch_bytes for each in plans)
    assert "3, of which the largest is 10 × 30 × 40" in str(plan)


def test_clean_removes_the_records_and_nothing_else():
    segment_all()
    bigseg.each(bigseg.measure, "labels", "all.csv")
    bigseg.each(bigseg.measure, "labels", "tables/{name}.csv")
    Path(".shop.receipt").write_text("2 apples")
    Path(".mine.csv.parts").mkdir()
    Path(".mine.csv.parts/notes.txt").touch()
    before = snapshot()
    assert len(bigseg.clean(".", dry_run=True).found) == 2 + len(STACKS)
    assert snapshot() == before
    assert [Path(each.path).name for each in bigseg.clean("all.csv").found] == [".all.csv.receipt", ".all.csv.parts"]
    bigseg.clean(".")
    assert [path.name for path in Path().rglob("*.receipt")] == [".shop.receipt"]
    assert [path.name for path in Path().rglob("*.parts")] == [".mine.csv.parts"]
    assert len(list(Path().rglob("*.csv"))) == 1 + len(STACKS)


def test_clean_keeps_the_parts_of_a_run_that_is_under_way():
    def measure_and_clean(labels, out):
        bigseg.measure(labels, out)
        assert [each.kept_because for each in bigseg.clean(".").found] == ["a run is using it"]

    segment_all()
    bigseg.each(measure_and_clean, "labels", "all.csv")
    assert set(pandas.read_csv("all.csv").file.str.lstrip("'")) == set(STACKS)


def test_a_folder_that_is_named_like_a_table_is_refused():
    with pytest.raises(bigseg.BigsegError, match=r"writes a folder for each file.*'scores/\{name\}'"):
        bigseg.each(bigseg.evaluate, "raw", "raw/{name}.tif", "scores.csv")
    with pytest.raises(bigseg.BigsegError, match="evaluate writes a folder"):
        build("evaluate", *COMMANDS["evaluate"]).main(["raw", "raw/{name}.tif", "--each", "--out", "scores.csv"])
    assert os.listdir() == ["raw"]


def test_the_command_names_only_what_it_wrote():
    segment_all()
    again = cli("segment", "threshold", "raw", "labels/{name}.zarr", "--each", "--level", LEVEL, "--connectivity", 6)
    assert "3 finished before" in again.stderr
    assert "Wrote" not in again.stderr
    printed = json.loads(cli("measure", "labels", "all.csv", "--each", "--json").stdout)
    assert printed["files"]["a"]["written"] == ["all.csv"]
