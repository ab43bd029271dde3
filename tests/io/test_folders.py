"""Folders on file systems of all kinds, archives, and the arrays that tensorstore cannot read."""

import builtins
import json
import ntpath
import os
import shutil
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numcodecs
import numpy as np
import pytest
import zarr
from support import foam

import bigseg
from bigseg.io import local_folder
from bigseg.io.locations import folder_at
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.io.zipped import ZipFolder

pytestmark = pytest.mark.filterwarnings("ignore:.*(Numcodecs|specification)")
VOXELS = foam((6, 20, 30)).astype(np.uint16) * 100


def test_a_name_is_never_a_pattern_and_no_link_is_followed():
    for name in ("run[1]/a", "run1/a", "kept/a"):
        folder_at(".").write(name, b"1")
    Path("run[1]/link").symlink_to(Path("kept").absolute())
    folder_at("run[1]").remove()
    assert sorted(map(str, Path().glob("*/*"))) == ["kept/a", "run1/a"]


def test_of_writers_that_race_none_is_lost():
    folder = folder_at("counter")

    def count():
        for _ in range(50):
            while True:
                data, version = folder.read_versioned("n")
                if folder.write("n", b"%d" % (int(data or 0) + 1), if_version=version):
                    break

    threads = [threading.Thread(target=count) for _ in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert folder.read("n") == b"200"
    assert folder.entries() == ["n"]


def test_the_turn_of_a_killed_writer_ends(monkeypatch):
    monkeypatch.setattr(local_folder, "ABANDONED_SECONDS", 0.1)
    os.mkdir("n.__lock")
    (folder := folder_at(".")).write("n", b"0")
    assert folder.write("n", b"1", if_version=folder.read_versioned("n")[1])
    assert folder.entries() == ["n"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_of_two_writers_that_found_no_file_only_the_first_writes(has_hard_links, monkeypatch):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    folder = folder_at(".")
    absent = folder.read_versioned("n")[1]
    version = folder.write("n", b"1", if_version=absent)
    assert not folder.write("n", b"2", if_version=absent)
    assert folder.read_versioned("n") == (b"1", version)
    assert folder.entries() == ["n"]


@pytest.mark.parametrize(
    ("given", "parts"),
    [
        (r"C:\data\run 1\cells.zarr", ("cells.zarr", "C:/data/run 1", "C:/data", "C:/", "C:/")),
        (r"\\nas\lab\x\cells.zarr", ("cells.zarr", "//nas/lab/x", "//nas/lab/", "//nas/lab/", "//nas/lab/")),
    ],
)
def test_windows_paths(given, parts, monkeypatch):
    monkeypatch.setattr(local_folder, "os", SimpleNamespace(path=ntpath, stat=os.stat))
    folder = folder_at(given)
    assert (folder.name, *((folder := folder.parent).path for _ in range(4))) == parts
    assert folder_at(given.upper()).contains(folder_at(given) / "0")
    assert not folder_at(given).contains(folder_at(given + "2"))


def test_a_file_that_another_node_made_is_found_though_nfs_remembers_its_absence(monkeypatch):
    """As nfs(5) has it, a failed look-up is kept until the folder's attributes are fetched, as opening it does."""
    absent = set()

    def remembering(function):
        def call(path, *arguments, **keywords):
            if any(f"{path}/".startswith(f"{known}/") for known in absent):
                raise FileNotFoundError(path)
            return function(path, *arguments, **keywords)

        return call

    def scandir(path, real=os.scandir):
        absent.difference_update([known for known in absent if os.path.dirname(known) == path])
        return real(path)

    array = ZarrArray.create(folder_at("scratch"), "zyx", (2, 2, 2), np.dtype("u1"), (2, 2, 2), (2, 2, 2))
    array.write(whole := (slice(0, 2),) * 3, np.ones((2, 2, 2), "u1"))
    (stage := folder_at("stage")).write("0/7", b"record")
    absent.update([f"{stage}/0", f"{array.location}/c/0"])
    with monkeypatch.context() as nfs:
        nfs.setattr(builtins, "open", remembering(open))
        nfs.setattr(os, "stat", remembering(os.stat))
        nfs.setattr(os, "scandir", scandir)
        assert stage.read("0/7") == b"record"
        assert array.read(whole).all()
    assert not absent


def imagecodecs_codec(name):
    from imagecodecs import numcodecs as codecs

    codecs.register_codecs(verbose=False)
    return getattr(codecs, name)()


CODECS = {
    "delta": lambda: {"zarr_format": 2, "filters": [numcodecs.Delta("u2")], "compressors": numcodecs.LZMA()},
    "lz4": lambda: {"zarr_format": 2, "filters": [numcodecs.Shuffle(2)], "compressors": numcodecs.LZ4()},
    "jpeg 2000": lambda: {"zarr_format": 2, "compressors": imagecodecs_codec("Jpeg2k"), "chunks": (1, 20, 30)},
    "version 3": lambda: {"compressors": [zarr.codecs.numcodecs.LZMA()], "shards": (4, 16, 32)},
}


@pytest.mark.parametrize("codec", CODECS)
def test_codecs_and_filters_that_tensorstore_lacks(codec):
    zarr.create_array("image.zarr", data=VOXELS, **{"chunks": (2, 8, 16)} | CODECS[codec]())
    assert np.array_equal(bigseg.open("image.zarr"), VOXELS)
    assert np.array_equal(bigseg.convert("image.zarr", "copy.zarr"), VOXELS)


def test_a_damaged_chunk_of_such_a_codec_is_named():
    zarr.create_array("image.zarr", data=VOXELS, chunks=(2, 8, 16), **CODECS["delta"]())
    os.truncate("image.zarr/1.1.1", 30)
    with pytest.raises(bigseg.BigsegError, match=r"image\.zarr is corrupt"):
        bigseg.convert("image.zarr", "copy.zarr")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"filters": [{"id": "pickle"}]}, "could run any code"),
        ({"compressor": {"id": "unheard-of"}}, "Cannot open.*unheard-of"),
        ({"chunks": [2**20] * 3, "filters": [{"id": "delta", "dtype": "<u2"}]}, "too large"),
    ],
)
def test_codecs_that_are_not_run(change, message):
    zarr.create_array("image.zarr", data=VOXELS, zarr_format=2)
    (metadata := Path("image.zarr/.zarray")).write_text(json.dumps(json.loads(metadata.read_text()) | change))
    with pytest.raises(bigseg.BigsegError, match=message):
        bigseg.open("image.zarr").load()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("top", ["", "group.zarr/"])
def test_an_array_is_read_within_an_archive(compression, top):
    zarr.open_group("group.zarr").create_array("raw", data=VOXELS, chunks=(2, 8, 16), shards=(4, 16, 32))
    with zipfile.ZipFile("group.zip", "w", compression) as archive:
        for path in Path("group.zarr").rglob("*"):
            archive.write(path, top + str(path.relative_to("group.zarr")))
    root = ZipFolder.of(folder_at("group.zip"))
    assert root.entries() == ["raw", "zarr.json"]
    assert ZipFolder.of(folder_at("group.zip/raw")) == root / "raw"
    region = slice(1, 5), slice(3, 19), slice(7, 30)
    assert np.array_equal(ZarrArray(root / "raw").read(region), VOXELS[region])
    os.truncate("group.zip", os.path.getsize("group.zip") // 2)
    with pytest.raises(bigseg.BigsegError, match="truncated"):
        ZipFolder.of(folder_at("group.zip"))


def test_metadata_that_would_unpack_to_too_much_is_refused():
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("zarr.json", bytes(2**26 + 1))
    with pytest.raises(bigseg.BigsegError, match="would unpack to"):
        ZipFolder.of(folder_at("bomb.zip")).read("zarr.json")


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"chunk_key_encoding": {"name": "v2"}}])
def test_the_fingerprint_of_a_region_follows_that_region_alone(options):
    array = zarr.create_array("image.zarr", data=VOXELS, chunks=(2, 8, 16), **options)
    source = ZarrArray(folder_at("image.zarr"), "zarr" if "zarr_format" in options else "zarr3")
    region = slice(2, 4), slice(8, 10), slice(0, 30)
    whole, part = source.fingerprint(), source.fingerprint_of(region)
    shutil.copy(__file__, "image.zarr/.DS_Store")
    assert source.fingerprint() == whole
    time.sleep(0.02)
    array[0, 0, 0] = 1
    assert source.fingerprint() != whole
    assert source.fingerprint_of(region) == part
    array[3, 9, 29] = 1
    assert source.fingerprint_of(region) != part
