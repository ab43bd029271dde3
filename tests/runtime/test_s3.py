"""A real S3 server, SeaweedFS, on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
import s3fs
import zarr
from support import Recorder, cli, foam, snapshot
from support.dying import die_after
from support.processes import Background, wait_until
from support.proxy import Proxy
from support.tables import large_above, parts_of

import bigseg
from bigseg.io.locations import folder_at
from bigseg.io.s3 import S3Folder
from bigseg.runtime.scratch.lease import Lease, Taken

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3")]
IMAGE = foam((6, 20, 30))


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not installed")
    folder = tmp_path_factory.mktemp("s3")
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    reader = {"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": "secret"}], "actions": ["Read"]}
    anyone = {"name": "anonymous", "actions": ["Read:open", "List:open"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, reader, anyone]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-s3.config=s3.json"]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "absent"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "absent"),
    }
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name, value in environment.items():
            patch.setenv(name, value)
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        # An upload that timed out would be sent again, and could still arrive later. The input would then have changed.
        patient = {"read_timeout": 600, "connect_timeout": 600}
        store = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False, config_kwargs=patient)

        def is_ready():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(Exception):
                store.makedirs("lab", exist_ok=True)
                store.pipe("lab/ready", bytes(2**21))  # Large files wait for the server's volumes, which come last.
                return True

        try:
            wait_until(is_ready, interval=0.5)
            yield store
        finally:
            server.kill()
            server.wait()


@pytest.fixture
def proxy(s3, monkeypatch):
    """All requests pass through it."""
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def upload(s3, key, voxels, **options):
    zarr.create_array(local := Path(key).name, data=voxels, overwrite=True, **options)
    s3.put(local, key, recursive=True)
    return f"s3://{key}"


def test_input_output_and_scratch_on_s3_survive_a_kill(s3, tissue):
    s3.put(str(tissue.image), "lab/run/image.zarr", recursive=True)
    image, out = "s3://lab/run/image.zarr", "s3://lab/run/out.zarr"
    uploaded = list(folder_at(image).files())
    arguments = ["segment", "mars", image, out, *tissue.arguments[4:]]
    with Background(*arguments, "--workers", 2, pauses=[("flood", "end")]) as run:
        run.wait_for_pause()
    assert not s3.exists("lab/run/out.zarr")
    bigseg.segment(image, tissue.method, out, device="cpu", callback=(second := Recorder()))
    assert list(folder_at(image).files()) == uploaded
    assert second.tally["flood"] == (32, 32)
    s3.get("lab/run/out.zarr", "out.zarr", recursive=True)
    assert snapshot("out.zarr") | {"zarr.json": None} == tissue.files | {"zarr.json": None}  # it names the input
    assert {name.split("/")[2] for name in s3.find("lab/run")} == {"image.zarr", "out.zarr"}
    assert bigseg.evaluate(tissue.cells, "s3://lab/run/out.zarr").vji == 1


def test_overwriting_on_s3(s3):
    old, new = foam((5, 20, 300)), foam((4, 9, 9))
    bigseg.convert(old, "s3://lab/over/out.zarr")
    with pytest.raises(bigseg.BigsegError, match="overwrite=True"):
        bigseg.convert(new, "s3://lab/over/out.zarr")
    s3.pipe("lab/over/out.zarr/notes.txt", b"mine")
    with pytest.raises(bigseg.BigsegError, match=r"notes\.txt"):
        bigseg.convert(new, "s3://lab/over/out.zarr", overwrite=True)
    s3.rm("lab/over/out.zarr/notes.txt")
    bigseg.convert(new, "s3://lab/over/out.zarr", overwrite=True)
    assert np.array_equal(zarr.open_array("s3://lab/over/out.zarr/0")[:], new)
    assert len(s3.find("lab/over")) == 3


def test_a_kill_while_publishing_leaves_no_image_and_is_continued(s3, monkeypatch):
    def copy_one(folder, names, to, real=S3Folder.copy):
        real(folder, names[:1], to)
        raise KeyboardInterrupt

    image = foam((5, 20, 300))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(S3Folder, "copy", copy_one)
        bigseg.convert(image, "s3://lab/half/out.zarr")
    with pytest.raises(bigseg.BigsegError):
        bigseg.open("s3://lab/half/out.zarr")
    assert np.array_equal(bigseg.convert(image, "s3://lab/half/out.zarr"), image)


def test_mistakes_on_s3(s3):
    assert "absent.zarr is not a Zarr" in cli("info", "s3://lab/absent.zarr", succeeds=False).stderr
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert len(cli("info", "s3://lab/absent.zarr", succeeds=False, env=wrong).stderr) < 500
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["run[1]", "run*", "ru?1", "run 1+%20"])
def test_a_name_is_never_a_pattern(s3, name):
    bigseg.convert(IMAGE, "s3://lab/names/run1/cells.zarr", overwrite=True)
    s3.pipe(f"lab/names/{name}/cells.zarr.old/notes", b"mine")
    before = {key: facts["ETag"] for key, facts in s3.find("lab/names", detail=True).items()}
    for depth in (3, 2):
        written = bigseg.convert(IMAGE[:depth], f"s3://lab/names/{name}/cells.zarr", overwrite=True)
        assert np.array_equal(written, IMAGE[:depth])
    assert before.items() < {key: facts["ETag"] for key, facts in s3.find("lab/names", detail=True).items()}.items()


def test_the_guard_on_s3(s3):
    method, out = bigseg.Threshold(level=150), "s3://lab/guard/cells.zarr"
    for _ in range(2):
        labels = bigseg.segment(IMAGE, method, out, overwrite=True)
        bigseg.measure(labels, "s3://lab/guard/cells.csv", overwrite=True)
        bigseg.evaluate(out, out, "s3://lab/guard/scores", overwrite=True)
    with pytest.raises(bigseg.BigsegError, match="would change the input"):
        bigseg.segment(labels[:3], method, out, overwrite=True)
    s3.pipe("lab/guard/file.zarr", b"mine")
    with pytest.raises(bigseg.BigsegError, match="did not write"):
        bigseg.segment(IMAGE, method, "s3://lab/guard/file.zarr", overwrite=True)
    zarr.open_array(f"{out}/0")[0, 0, 0] = 99
    with pytest.raises(bigseg.BigsegError, match="changed since"):
        bigseg.segment(IMAGE, method, out, overwrite=True)


def test_an_input_that_changes_on_s3_and_clean(s3):
    def overwrite_a_chunk(block):
        zarr.open_array(image)[0, 0, 0] += 1
        return block

    image = upload(s3, "lab/changing/raw.zarr", IMAGE)
    with pytest.raises(bigseg.BigsegError, match="has changed during the run"):
        bigseg.segment(image, bigseg.Custom(overwrite_a_chunk, halo=1), "s3://lab/changing/out.zarr")
    before = s3.find("lab/changing")
    assert all("raw.zarr" in key for key in before)
    die_after(r"-write/0/\d+$", 1, "convert", image, "s3://lab/changing/out.zarr")
    [found] = bigseg.clean("s3://lab/changing").found
    assert found.path == "s3://lab/changing/out.zarr.bigseg"
    assert s3.find("lab/changing") == before


def test_the_first_reply_to_every_request_is_lost(proxy, s3):
    image, answered = upload(s3, "lab/lossy/raw.zarr", IMAGE), set()

    def is_first(request):
        key = request.method, request.path, request.body
        is_new = key not in answered and (request.method != "GET" or "list-type" in request.path)
        answered.add(key)
        return is_new

    proxy.drops = is_first
    labels = bigseg.convert(image, "s3://lab/lossy/out.zarr")
    assert sum(request.was_dropped and request.path.endswith("/lease") for request in proxy.requests) > 2
    assert np.array_equal(labels, IMAGE)
    assert {name.split("/")[2] for name in s3.find("lab/lossy")} == {"raw.zarr", "out.zarr"}


def test_a_lease_whose_replies_are_lost_still_keeps_others_out(proxy):
    folder, sent = folder_at("s3://lab/leased"), set()
    proxy.drops = lambda request: request.method == "PUT" and request.body not in sent and not sent.add(request.body)
    lease = Lease(folder, "out.zarr")
    lease.renew()
    with pytest.raises(Taken):
        Lease(folder, "out.zarr")
    folder.write("lease", b"another run's")
    with pytest.raises(Taken):
        lease.renew()
    lease.release()
    assert folder.read("lease") == b"another run's"


def test_requests_follow_the_region_and_not_the_array(proxy, s3):
    voxels = foam((10, 15, 8))
    image = upload(s3, "lab/many/raw.zarr", voxels, chunks=(1, 1, 8))
    assert np.array_equal(bigseg.convert(image, "part.zarr", roi="3:4,5:6,:"), voxels[3:4, 5:6])
    assert len(proxy.requests) < 25
    bigseg.convert(image, "whole.zarr")
    assert sum("list-type" in request.path for request in proxy.requests) < 10


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("absent", [404, 403])
def test_a_server_that_denies_listing(proxy, s3, monkeypatch, zarr_format, absent):
    """To those who may not list, Amazon answers 403 for a key that is absent."""
    image = upload(s3, f"lab/unlisted/{zarr_format}.zarr", IMAGE, chunks=(2, 8, 8), zarr_format=zarr_format)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    proxy.status_of_absent = absent
    with pytest.raises(bigseg.BigsegError, match="that may be listed"):
        bigseg.evaluate(image, image, "s3://lab/unlisted/scores")
    assert np.array_equal(bigseg.convert(image, "copy.zarr"), IMAGE)


def test_a_forbidden_chunk_is_not_taken_for_an_empty_one(proxy, s3, monkeypatch):
    image = upload(s3, "lab/unlisted/sparse.zarr", IMAGE * (np.arange(30) < 8), chunks=(6, 20, 8))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    proxy.status_of_absent = 403
    with pytest.raises(bigseg.BigsegError, match="cannot be told apart"):
        bigseg.convert(image, "copy.zarr")


def test_a_public_bucket_needs_no_keys(proxy, s3, monkeypatch):
    s3.makedirs("open", exist_ok=True)
    image = upload(s3, "open/raw.zarr", IMAGE)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert np.array_equal(bigseg.convert(image, "copy.zarr"), IMAGE)
    assert not any("Authorization" in request.headers for request in proxy.requests)
    with pytest.raises(bigseg.BigsegError, match=r"Cannot read s3://lab/private\.zarr"):
        bigseg.open("s3://lab/private.zarr")


def test_each_bucket_has_its_own_server_keys_and_region(s3, monkeypatch):
    image = upload(s3, "lab/far/raw.zarr", IMAGE)
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as far:
        far.region = "eu-north-1"
        Path("config").write_text(f"[profile far]\nendpoint_url = {far.url}\n")
        Path("keys").write_text("[far]\naws_access_key_id = reader\naws_secret_access_key = secret\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", os.path.abspath("config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("keys"))
        copy = bigseg.convert(image.replace("://", "://far@"), "s3://lab/near/copy.zarr")
        assert np.array_equal(copy, IMAGE)
    reads = [request for request in far.requests if "raw.zarr" in request.path]
    assert reads and not any("copy.zarr" in request.path for request in far.requests)
    assert all(re.search("Credential=reader/.*/eu-north-1/", request.headers["Authorization"]) for request in reads)


def test_many_files_go_from_a_bucket_to_one_table_and_are_not_done_twice(s3):
    method = bigseg.Threshold(level=150)
    for name, image in {"a": IMAGE, "b": IMAGE[:4]}.items():
        bigseg.convert(image, f"s3://lab/many/raw/{name}.zarr")
    for skipped in ([], ["a", "b"]):
        labels = bigseg.each(bigseg.segment, "s3://lab/many/raw", method, "s3://lab/many/labels/{name}.zarr")
        rows = bigseg.each(bigseg.measure, "s3://lab/many/labels/*.zarr", "s3://lab/many/objects.csv")
        assert labels.skipped == rows.skipped == skipped
    files = [line.split(b",")[0] for line in s3.cat("lab/many/objects.csv").splitlines()]
    assert [files.count(b'"a"'), files.count(b'"b"')] == [int(each.max()) for each in labels.results.values()]


def test_large_tables_are_written_a_piece_at_a_time(s3):
    labels = IMAGE // 2
    expected = bigseg.measure(labels, "cells.csv")
    with parts_of(40), large_above(50):
        for name in ("cells.csv", "cells.parquet") * 2:
            table = bigseg.measure(labels, f"s3://lab/tables/{name}", overwrite=True)
            assert table.compute().equals(expected)
    assert s3.cat("lab/tables/cells.csv") == Path("cells.csv").read_bytes()
    assert len(s3.ls("lab/tables/cells.parquet", refresh=True)) == table.npartitions > 1
