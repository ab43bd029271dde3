"""What an output may replace, and inputs that change under a run."""

import ctypes
import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import dask
import dask.array
import numpy as np
import pandas
import pytest
import tensorstore
import tifffile
import xarray
import zarr
from support import COMMAND, foam, snapshot

import bigseg
from bigseg.pipelines.job import Job
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs import checksums
from bigseg.runtime.outputs.files import ResultFile, ResultFolder
from bigseg.runtime.session import session_for

IMAGE, METHOD = foam((6, 20, 30)), bigseg.Threshold(level=150)


def refused(message, call, *arguments, **options):
    """And nothing is changed or left behind."""
    before = snapshot()
    with pytest.raises(bigseg.BigsegError, match=message):
        call(*arguments, **options)
    assert snapshot() == before


WAYS_TO_PASS = {
    "a slice": lambda: bigseg.open("raw.zarr")[:3],
    "arithmetic": lambda: (bigseg.open("raw.zarr") // 2 + IMAGE // 2).data,
    "loaded": lambda: bigseg.open("raw.zarr")[:3].load(),
    "zarr": lambda: zarr.open_array("raw.zarr/0"),
    "dask": lambda: dask.array.from_zarr("raw.zarr/0")[1:],
    "xarray": lambda: xarray.open_zarr("raw.zarr", consolidated=False)["0"][1:],
    "delayed": lambda: dask.array.from_delayed(dask.delayed(zarr.load)("raw.zarr/0"), IMAGE.shape, IMAGE.dtype),
    "closure": lambda name="raw.zarr/0": dask.array.zeros(IMAGE.shape, dtype="u1").map_blocks(
        lambda _: zarr.load(name)
    ),
    "link to a level": lambda: os.symlink("raw.zarr/0", "level") or "level",
    "file URL": lambda: Path("raw.zarr").absolute().as_uri(),
}


@pytest.mark.parametrize("way", WAYS_TO_PASS)
def test_an_input_is_never_replaced_however_it_was_passed(way):
    bigseg.convert(IMAGE, "raw.zarr")
    image = WAYS_TO_PASS[way]()
    refused("would change the input", bigseg.convert, image, "raw.zarr", overwrite=True)
    refused("would change the input", bigseg.segment, image, METHOD, "raw.zarr", overwrite=True)
    assert bigseg.convert(image, "other.zarr").size >= IMAGE.size // 2


def test_nor_is_an_array_of_tensorstore():
    from bigseg.io.locations import folder_at
    from bigseg.io.tracing import places_behind

    bigseg.convert(IMAGE, "raw.zarr")
    array = tensorstore.open({"driver": "zarr3", "kvstore": folder_at("raw.zarr/0").spec}).result()
    assert places_behind(dask.array.zeros(3).map_blocks(lambda block, _: block, [array])) == {folder_at("raw.zarr/0")}


def test_nor_a_tiff_that_is_mapped_or_linked():
    bigseg.convert(IMAGE, "raw.tif")
    os.link("raw.tif", "hard.tif")
    Path("series").mkdir()
    tifffile.imwrite("series/t1.tif", IMAGE)
    Path("series/t0.tif").symlink_to("../raw.tif")
    for image in (np.asarray(tifffile.memmap("raw.tif", mode="r"))[1:], "hard.tif", "series"):
        refused("would change the input", bigseg.convert, image, "raw.tif", overwrite=True)


def test_a_result_replaces_only_its_own_kind():
    bigseg.convert(IMAGE, "raw.zarr")
    bigseg.convert(IMAGE, "truth.zarr", labels=True)
    bigseg.filter(IMAGE, bigseg.Median(), "smooth.tif")
    bigseg.segment(IMAGE, METHOD, "cells.zarr")
    for name in ("raw.zarr", "truth.zarr", "smooth.tif"):
        refused("same kind", bigseg.segment, IMAGE, METHOD, name, overwrite=True)
    for name in ("raw.zarr", "cells.zarr"):
        refused("same kind", bigseg.filter, IMAGE, bigseg.Median(), name, overwrite=True)
    assert np.array_equal(bigseg.convert(IMAGE[:2], "raw.zarr", overwrite=True), IMAGE[:2])
    assert not bigseg.segment(IMAGE, bigseg.Threshold(level=256), "cells.zarr", overwrite=True).any()


@pytest.mark.parametrize("ngff", ["0.5", "0.4"])
def test_labels_that_were_corrected_in_place_stay_also_in_a_copy(ngff):
    bigseg.segment(IMAGE, METHOD, "cells.zarr", ngff=ngff)
    shutil.copytree("cells.zarr", "untouched.zarr", copy_function=shutil.copy)
    Path("untouched.zarr/0/.DS_Store").touch()
    zarr.open_array("cells.zarr/0")[0, 0, 0] = 99
    shutil.copytree("cells.zarr", "corrected.zarr", copy_function=shutil.copy)
    for name in ("cells.zarr", "corrected.zarr"):
        refused("changed since bigseg wrote it", bigseg.segment, IMAGE, METHOD, name, overwrite=True)
    assert bigseg.segment(IMAGE[:2], METHOD, "untouched.zarr", overwrite=True).shape == (2, 20, 30)


@pytest.mark.parametrize(("name", "file"), [("cells.zarr", "cells.zarr/0/c/0/0/0"), ("cells.tif", "cells.tif")])
def test_one_changed_byte_counts_though_the_size_and_the_date_are_kept(name, file):
    bigseg.segment(IMAGE, METHOD, name)
    bigseg.segment(IMAGE, METHOD, name, overwrite=True)
    status, data = os.stat(file), bytearray(Path(file).read_bytes())
    data[tifffile.TiffFile(file).pages[0].dataoffsets[0] + 5 if name.endswith(".tif") else 20] ^= 1
    Path(file).write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    refused("changed since bigseg wrote it", bigseg.segment, IMAGE, METHOD, name, overwrite=True)


def test_the_workers_take_the_checksum_of_large_labels(monkeypatch):
    bigseg.segment(image := foam((4, 20, 600)), METHOD, "small.zarr")
    monkeypatch.setattr(checksums, "_BYTES_PER_TASK", 100)
    monkeypatch.setattr(checksums, "_PIECE", 64)
    bigseg.segment(image, METHOD, "large.zarr")
    assert snapshot("large.zarr") == snapshot("small.zarr")


def test_overwrite_replaces_only_tables_that_are_as_bigseg_wrote_them():
    labels = bigseg.segment(IMAGE, METHOD)
    Path("from_r.csv").write_text('"label","layer"\n1,"L1"\n')
    pandas.DataFrame({"label": [1], "tool": ["bigseg"]}).to_parquet("theirs.parquet")
    for name in ("from_r.csv", "theirs.parquet"):
        refused("did not write", bigseg.measure, labels, name, overwrite=True)
    for name in ("cells.csv", "cells.parquet") * 2:
        bigseg.measure(labels, name, overwrite=True)
    (table := Path("cells.csv")).write_text(table.read_text().replace('"L1"', '"L2"', 1))
    refused("changed since bigseg wrote it", bigseg.measure, labels, "cells.csv", overwrite=True)


def test_nor_a_table_that_was_corrected_in_a_folder_of_results():
    labels = bigseg.segment(IMAGE, METHOD)
    bigseg.evaluate(labels, labels, "scores")
    with open("scores/truth_cells.csv", "a") as table:
        table.write("checked\n")
    refused("truth_cells.csv has been changed", bigseg.evaluate, labels, labels, "scores", overwrite=True)


def test_a_file_that_appears_during_the_run_stays():
    file = ResultFile("cells.csv", (), overwrite=True)
    Path("cells.csv").write_text("mine")
    refused("did not write", file.write, b"ours")


def test_a_folder_is_built_in_the_workspace_and_published():
    def track(names, overwrite=False):
        def work(run, own):
            for name in names:
                run.decide(partial(own.write, f"result/{name}", name.encode()))
            return own / "result"

        folder = ResultFolder("tracks", ["a.csv", "b.csv", "ctc"], overwrite)
        with session_for(Execution(), None) as session:
            Job("track", {}, [], (1, 1, 1), session, folder).write(work)

    track(["a.csv", "b.csv", "ctc/1", "ctc/2"])
    Path("tracks/notes.txt").write_text("mine")
    refused("overwrite=True", track, ["a.csv"])
    track(["a.csv", "ctc/1"], overwrite=True)
    assert set(snapshot("tracks")) == {"a.csv", "ctc/1", "notes.txt", "bigseg.json"}
    Path("tracks/ctc/mine").touch()
    refused("ctc has been changed", track, ["a.csv"], overwrite=True)


@pytest.mark.parametrize(
    ("scratch", "message"), [("out.zarr/tmp", "inside the output"), ("raw.zarr/0/tmp", "would change the input")]
)
def test_a_scratch_in_the_wrong_place_is_refused_before_any_work(scratch, message):
    bigseg.convert(IMAGE, "raw.zarr")
    refused(message, bigseg.segment, "raw.zarr", METHOD, "out.zarr", scratch=scratch)
    assert os.listdir() == ["raw.zarr"]


def zarr_input():
    array = zarr.create_array("raw.zarr", data=IMAGE, chunks=(3, 10, 10))
    return lambda: array.set_basic_selection((0, 0, 0), 7)


def tiff_input(name="raw.tif", voxels=IMAGE):
    Path(name).parent.mkdir(exist_ok=True)
    tifffile.imwrite(name, voxels)
    return lambda: tifffile.imwrite(name, voxels[::-1])


CHANGING = {
    "zarr": lambda: (zarr_input(), "raw.zarr"),
    "tiff": lambda: (tiff_input(), "raw.tif"),
    "slices": lambda: ([tiff_input(f"raw/z{z}.tif", IMAGE[z]) for z in range(6)][2], "raw"),
    "a slice of what was opened": lambda: (zarr_input(), bigseg.open("raw.zarr")[1:]),
    "dask": lambda: (zarr_input(), dask.array.from_zarr("raw.zarr") + 1),
    "mapped": lambda: (tiff_input(), tifffile.memmap("raw.tif", mode="r")),
}


def segment_while(change, image, out):
    def find(block):
        time.sleep(0.02)  # File times are no finer.
        change()
        return np.ones(block.shape, "u1")

    return bigseg.segment(image, bigseg.Custom(find, halo=1), out, overwrite=True)


@pytest.mark.parametrize("out", ["cells.zarr", None])
@pytest.mark.parametrize("kind", CHANGING)
def test_an_input_that_changes_during_the_run_stops_it_before_publishing(kind, out):
    change, image = CHANGING[kind]()
    bigseg.segment(IMAGE, METHOD, "cells.zarr")
    before = snapshot("cells.zarr")
    with pytest.raises(bigseg.BigsegError, match="has changed"):
        segment_while(change, image, out)
    assert snapshot("cells.zarr") == before
    assert not Path("cells.zarr.bigseg").exists()


def test_so_does_an_array_in_memory():
    image = IMAGE.copy()
    address = image.ctypes.data  # A task would get a copy of the array.
    refused("has changed during the run", segment_while, lambda: ctypes.memset(address, 3, 9), image, "cells.zarr")


def test_a_file_that_was_rewritten_is_not_read_with_its_old_header():
    tiff_input()
    opened = bigseg.open("raw.tif")
    tiff_input(voxels=IMAGE.astype("u2"))
    with pytest.raises(bigseg.BigsegError, match="has changed since it was opened"):
        opened.load()


WITHOUT_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
static int refuse(void) { errno = ENOSYS; return -1; }
static int pass(const char *name, int file, int command, void *argument) {
    if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || command == F_OFD_SETLKW) return refuse();
    return ((int (*)(int, int, void *)) dlsym(RTLD_NEXT, name))(file, command, argument);
}
int no_flock(int file, int operation) __asm__("flock");
int no_flock(int file, int operation) { return refuse(); }
int no_fcntl(int file, int command, void *argument) __asm__("fcntl");
int no_fcntl(int file, int command, void *argument) { return pass("fcntl", file, command, argument); }
int no_fcntl64(int file, int command, void *argument) __asm__("fcntl64");
int no_fcntl64(int file, int command, void *argument) { return pass("fcntl64", file, command, argument); }
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("options", [[], ["--workers", "1"]])
def test_a_file_system_without_locks(options):
    """Every lock fails as it does on Lustre that is mounted without `flock`."""
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "no.so"], input=WITHOUT_LOCKS.encode(), check=True)
    without = os.environ | {"LD_PRELOAD": os.path.abspath("no.so")}
    assert subprocess.run(["flock", "no.so", "true"], env=without, capture_output=True).returncode
    bigseg.convert(IMAGE, "raw.zarr")
    arguments = ["segment", "threshold", "raw.zarr", "raw.zarr/labels/cells", "--level", "150", *options]
    result = subprocess.run([*COMMAND, *arguments], env=without, capture_output=True, text=True)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    assert np.array_equal(bigseg.open("raw.zarr/labels/cells"), bigseg.segment(IMAGE, METHOD))
