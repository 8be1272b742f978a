"""A real S3 server on loopback. The tests' keys open nothing else, and no others are looked for."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import fsspec
import pytest

from ki67dask.locations import locate

KEY, SECRET = "ki67-test-key", "ki67-test-secret"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [one.getsockname()[1] for one in sockets]


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Start SeaweedFS, point the environment at it, and give s3fs's own view of it."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    folder = tmp_path_factory.mktemp("seaweedfs")
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=20", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    environment = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": str(folder / "no-config"),
        "no_proxy": "127.0.0.1",
    }
    with (
        pytest.MonkeyPatch.context() as patch,
        (folder / "log").open("w") as log,
    ):
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setattr(fsspec.config, "conf", {})
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
            try:
                yield first_bucket(server, folder / "log")
            finally:
                server.kill()
                for part in parts:
                    port = ports[f"{part}.port.grpc"]
                    Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


def first_bucket(server, log):
    fs = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(Exception):
            fs.makedirs("tests", exist_ok=True)
            for _ in range(2):  # The first may slip in before the master's warm-up of 15 s.
                fs.pipe_file("tests/ready", b"ready")
            return fs
        time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture
def remote(s3):
    """An empty folder on the server."""
    return locate(f"s3://tests/{uuid.uuid4().hex}")


@pytest.fixture
def upload(s3, remote):
    """Copy a local file or folder into `remote`."""

    def run(path):
        files = [path] if path.is_file() else [f for f in path.rglob("*") if f.is_file()]
        for file in files:
            s3.put_file(str(file), f"{remote.path}/{file.relative_to(path.parent).as_posix()}")
        return remote / path.name

    return run


@pytest.fixture(scope="module")
def client(client, s3):
    """The suite's workers, with the server's keys in their environment."""
    settings = {name: os.environ[name] for name in os.environ if name.startswith(("AWS_", "no_"))}

    def use_only_these():
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(settings)
        fsspec.config.conf.clear()

    client.run(use_only_these)
    return client


@pytest.fixture
def reads(remote, monkeypatch):
    """The sizes of this process's reads from the server. Those after `reads.limit` fail."""

    class Reads(list):
        limit = None

    sizes, backend = Reads(), remote.fs._inner
    fetch = backend.cat_file

    def counted(*args, **options):
        if len(sizes) == sizes.limit:
            sizes.limit = None  # Only once: what follows must not hide it.
            raise ConnectionResetError
        content = fetch(*args, **options)
        sizes.append(len(content))
        return content

    monkeypatch.setattr(backend, "cat_file", counted)
    return sizes
