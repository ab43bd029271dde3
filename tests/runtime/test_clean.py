"""What killed runs leave: who can read it, and how it goes."""

import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import tifffile
from support import COMMAND, cli, foam, snapshot
from support.dying import die_after

import bigseg
from bigseg.io.locations import folder_at
from bigseg.runtime.scratch.workspace import Workspace, cache_folder

IMAGE = foam((6, 20, 30))


@pytest.fixture(autouse=True)
def _own_kernel_cache(monkeypatch):
    """Only for `clean`, which would remove the real one."""
    monkeypatch.setattr("bigseg.api.cleaning.kernel_folder", lambda: Path(cache_folder().path, "kernels"))


def killed(root, scratch=None, can_continue=True):
    """A workspace with some work in it, whose run has ended."""
    workspace = Workspace(folder_at(root), "0" * 20, "the output")
    workspace.begin((1, 1, 1), scratch and folder_at(scratch), False, can_continue)[1].write("input/0", b"voxels")
    workspace.lease.release()
    return Path(workspace.root.path)


def is_private(path):
    return not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def test_leftovers_are_private_and_clean_lists_and_removes_them():
    tifffile.imwrite("image.tif", IMAGE)
    before = snapshot()
    die_after(r"-write/0/\d+$", 1, "convert", "image.tif", "out.zarr", "--scratch", "fast")
    die_after(r"-overlap/0/\d+$", 1, "evaluate", "image.tif", "image.tif")
    [scratch], [cached] = Path("fast").iterdir(), Path(cache_folder().path).glob("bigseg-*")
    assert all(map(is_private, (Path("out.zarr.bigseg"), scratch, cached)))

    kernels = Path(os.environ["XDG_CACHE_HOME"], "own", "kernels")
    folder_at(kernels).write("code", b"1")
    own_kernels, left = os.environ | {"BIGSEG_CACHE": str(kernels.parent)}, snapshot()
    found = json.loads(cli("clean", "--dry-run", "--json", env=own_kernels).stdout)["found"]
    assert [each["path"] for each in found] == [os.path.abspath("out.zarr.bigseg"), str(cached), str(kernels)]
    assert all(each["bytes"] for each in found)
    assert snapshot() == left
    assert cli("clean", env=own_kernels).stdout.count("Removed ") == 3
    assert snapshot() == before
    assert not any(path.exists() for path in (Path("out.zarr.bigseg"), scratch, cached, kernels))


def test_a_published_result_has_the_usual_modes():
    bigseg.convert(IMAGE, "out.zarr")
    bigseg.convert(IMAGE, "out.tif")
    Path("folder").mkdir()
    Path("file").touch()
    modes = [Path(name).stat().st_mode for name in ("out.zarr", "out.zarr/zarr.json", "out.tif")]
    assert modes == [Path(name).stat().st_mode for name in ("folder", "file", "file")]


def test_the_next_run_removes_what_nobody_will_continue():
    dead_end, forgotten, recent = (
        killed(cache_folder() / f"bigseg-{digit * 20}", can_continue=digit != "1") for digit in "123"
    )
    os.utime(forgotten, (0, 0))
    tifffile.imwrite("labels.tif", IMAGE)
    bigseg.measure("labels.tif")
    assert [path.exists() for path in (dead_end, forgotten, recent)] == [False, False, True]


def test_clean_keeps_what_is_in_use_half_published_or_not_its_own():
    running = Workspace(folder_at("running.zarr.bigseg"), "0" * 20, "running.zarr")
    running.begin((1, 1, 1), None, False)
    (killed("half.zarr.bigseg") / "publishing").touch()
    for name in ("notes.bigseg/0123456789abcdef0123/run.json", "bigseg-0123456789abcdef0123/data", "bigseg-demo/x"):
        folder_at(".").write(name, b'{"format": 1}')
    before = snapshot().keys()
    kept = {Path(each.path).name: each.kept_because for each in bigseg.clean().found}
    assert list(kept) == ["half.zarr.bigseg", "running.zarr.bigseg"]
    assert all(kept.values())
    assert snapshot().keys() == before
    running.close()


def test_clean_searches_the_places_that_are_named():
    deep, beside, other = map(killed, ("study/runs/a/labels.zarr.bigseg", "out.zarr.bigseg", "other.zarr.bigseg"))
    shutil.rmtree(killed("gone.zarr.bigseg", scratch="fast"))
    assert len(bigseg.clean("study", "out.zarr", "fast").found) == 3
    assert [path.exists() for path in (deep, beside, other)] == [False, False, True]
    assert os.listdir("fast") == []
    with pytest.raises(bigseg.BigsegError, match="does not exist"):
        bigseg.clean("typo")


def test_a_copy_of_a_workspace_has_no_claim_to_the_scratch_of_the_original():
    shutil.copytree(killed("a/out.zarr.bigseg", scratch="fast"), "b/out.zarr.bigseg")
    before = snapshot("fast")
    bigseg.clean("b")
    assert snapshot("fast") == before
    assert os.listdir("b") == []


def test_clean_needs_no_room_on_the_disk():
    namespace = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "mount", "-t", "tmpfs", "none", "."]).returncode:
        pytest.skip("a small disk cannot be mounted here")
    killed("out.zarr.bigseg")
    script = """
        mkdir disk && mount -t tmpfs -o size=64k none disk && cp -r out.zarr.bigseg disk
        cat /dev/zero > disk/filler; "$@" && ls disk
    """
    result = subprocess.run([*namespace, "sh", "-c", script, "sh", *COMMAND, "clean", "disk"], capture_output=True)
    assert result.stdout.splitlines()[1:] == [b"filler"], result.stderr
