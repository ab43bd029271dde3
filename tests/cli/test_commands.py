import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from support import COMMAND, cli, foam, snapshot
from support.gpus import gpu_problem

import bigseg
from bigseg.cli.main import main

STACK = foam((12, 40, 50))


@pytest.fixture
def files():
    tifffile.imwrite("stack.tif", STACK, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "unit": "um"})
    tifffile.imwrite("other.tif", STACK[1:])
    for name, options in {
        "cut": {"imagej": True},
        "plain": {"metadata": None},
        "packed": {"compression": "zlib"},
    }.items():
        tifffile.imwrite(f"{name}.tif", STACK, **options)
        Path(f"{name}.tif").write_bytes((data := Path(f"{name}.tif").read_bytes())[: len(data) * 2 // 3])
    Path("garbled.tif").write_bytes(data[:600] + bytes(300) + data[900:])
    Path("text.tif").write_text("no image")
    Path("empty.tif").touch()
    Path("notes.txt").write_text("mine")
    tifffile.imwrite("nan.tif", np.where(STACK == 255, np.nan, STACK / 3).astype("f4"))
    zarr.create_array("corrupt.zarr", data=STACK, chunks=(6, 20, 25))
    Path("corrupt.zarr/c/1/1/0").write_bytes(b"rubbish")
    zarr.create_array("foreign.zarr", data=STACK)
    bigseg.convert(STACK, "done.zarr")


MISTAKES = {
    "segment mars absent.tif out.zarr": "absent.tif does not exist",
    "segment mars cut.tif out.zarr": "cut.tif is corrupt, truncated",
    "segment mars plain.tif out.zarr": "plain.tif is corrupt, truncated",
    "convert packed.tif out.zarr": "packed.tif is corrupt, truncated",
    "convert garbled.tif out.zarr": "garbled.tif is corrupt",
    "info text.tif": "text.tif is corrupt",
    "info empty.tif": "empty.tif is corrupt",
    "info notes.txt": "of no format",
    "segment mars corrupt.zarr out.zarr": "corrupt chunk.*c/1/1/0",
    "convert corrupt.zarr done.zarr --overwrite": "corrupt chunk",
    "evaluate corrupt.zarr stack.tif": "corrupt chunk",
    "segment mars nan.tif out.zarr": r"nan.tif holds NaN at Z,Y,X = \(",
    "segment threshold nan.tif out.zarr --level 3": "NaN",
    "filter median nan.tif out.zarr": "NaN",
    "evaluate nan.tif stack.tif": "no label image",
    "evaluate stack.tif other.tif": r"shapes differ.*\(12, 40, 50\).*\(11, 40, 50\)",
    "segment mars stack.tif out.zarr --h -1": "Invalid --h '-1'",
    "segment mars stack.tif out.zarr --sigma nan": "Invalid --sigma",
    "segment mars stack.tif out.zarr --sigma 4000": "the limit is 250",
    "segment mars stack.tif out.zarr --connectivity 18": "choose from 6, 26",
    "segment mars stack.tif out.zarr --background yes": "'auto' or 'none'",
    "segment mars stack.tif out.zarr --block 0,4,4": "Invalid --block",
    "segment mars stack.tif out.zarr --block 64": "three numbers",
    "segment mars stack.tif out.zarr --voxel-size 1,0,2,0,2": "three numbers",
    "segment mars stack.tif out.zarr --workers 0": "Invalid --workers",
    "segment mars stack.tif out.zarr --memory lots": "Invalid --memory",
    "segment mars stack.tif out.zarr --memory 100MB": "need .* of memory per worker.*--memory",
    "segment mars stack.tif out.zarr --workers 2 --scheduler tcp://127.0.0.1:1": "Choose one",
    "segment mars stack.tif out.zarr --cluster absent.toml": "absent.toml",
    "segment mars stack.tif out.zarr --channel 1": "no channel 1",
    "segment mars stack.tif out.zarr --roi 0:99,:,:": "beyond Z 0:12",
    "segment mars stack.tif out.zarr --axes TZYX": "does not fit",
    "segment mars stack.tif out.zarr --profile absent/report.html": "profile",
    "segment mars . {name}.zarr": "needs --each",
    "segment mars stack.tif other.tif {name}.zarr --each": "put a glob in quotes",
    "segment mars stack.tif out.zarr --settle": "goes with --each",
    "filter median stack.tif out.zarr --size 4": "odd",
    "simulate tissue sim --shape 4,4": "three numbers",
    "segment mars stack.tif out.png": "must end in .zarr or .tif",
    "segment mars stack.tif notes.txt/out.zarr": "notes.txt",
    "segment mars stack.tif done.zarr": "--overwrite",
    "segment mars stack.tif foreign.zarr --overwrite": "bigseg did not write it",
    "segment mars stack.tif other.tif --overwrite": "bigseg did not write it",
    "filter median done.zarr done.zarr --overwrite": "would change the input",
    "filter median done.zarr/0 ./done.zarr/ --overwrite": "would change the input",
    "convert done.zarr done.zarr/inside.zarr": "would change the input",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_a_short_message_and_changes_nothing(files, command, monkeypatch):
    before, entries = snapshot(), sorted(os.listdir())
    monkeypatch.setattr(sys, "argv", ["bigseg", *command.split()])
    with pytest.raises(SystemExit) as stopped:
        main()
    assert re.search(MISTAKES[command], message := str(stopped.value.code)), message
    assert len(message) < 400
    assert (snapshot(), sorted(os.listdir())) == (before, entries)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", ["corrupt.zarr out.zarr", "nan.tif out.zarr --workers 2", "stack.tif out.zarr --nope"]
)
def test_no_traceback_reaches_the_terminal(files, arguments):
    result = cli("segment", "mars", *arguments.split(), succeeds=False)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) < 9
    assert result.stderr.splitlines()[-1].startswith("Error: ")


@pytest.mark.skipif(not gpu_problem(), reason="there is a GPU")
def test_without_a_gpu(files):
    assert (
        "needs a working GPU" in cli("segment", "mars", "stack.tif", "a.zarr", "--device", "gpu", succeeds=False).stderr
    )
    assert "on the CPU (no GPU: " in cli("segment", "mars", "stack.tif", "a.zarr").stderr


def test_json_is_alone_on_standard_output(files):
    facts = json.loads(cli("info", "stack.tif", "--json").stdout)
    assert (
        facts.items() >= {"axes": "zyx", "shape": [12, 40, 50], "dtype": "uint8", "voxel_size": [1, 0.5, 0.5]}.items()
    )
    before = snapshot()
    plan = json.loads(
        cli("segment", "mars", "stack.tif", "out.zarr", "--block", "6,20,20", "--dry-run", "--json").stdout
    )
    assert plan["blocks"] == 12
    assert min(plan["worker_memory_bytes"], plan["scratch_bytes"], plan["files"]) > 0
    assert snapshot() == before


def test_the_command_and_the_function_agree(files):
    result = cli(
        "segment", "mars", "other.tif", "out.zarr", "--h", 5, "--sigma", 0, "--seed-sigma", 1, "--min-size", 90
    )
    assert "lengths are in voxels" in result.stderr
    assert re.search(r"\nFound \d+ object", result.stderr)
    assert "\x1b" not in result.stderr
    expected = bigseg.segment(STACK[1:], bigseg.Mars(h=5, sigma=0, seed_sigma=1, min_size=90))
    assert np.array_equal(bigseg.open("out.zarr"), expected)


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*COMMAND, "simulate", "tissue", "sim", "--shape", "128,512,512"], stderr=theirs, env=environment
    ):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(ours, 4096)
    assert re.search(r"━.* \d+%.*\(write: \d+ of 16\)", shown.decode())


@pytest.mark.slow
def test_the_demo_runs_twice_but_replaces_nothing_else():
    for _ in range(2):
        assert bigseg.demo("demo").vji > 0.85
    assert Path("demo/report.html").exists()
    bigseg.convert(STACK, "mine/cells.zarr")
    with pytest.raises(bigseg.BigsegError, match="overwrite=True"):
        bigseg.demo("mine")
    assert os.listdir("mine") == ["cells.zarr"]


def test_help_loads_no_heavy_library():
    loaded = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "segment" in loaded.stdout
    assert not re.search(r"\| +(numba|dask|distributed|xarray|pandas|scipy|tensorstore)\n", loaded.stderr)
