"""The S3 server's fixtures. The tests' keys open nothing else, and no others are looked for."""

import os
import threading
import time
import uuid
from contextlib import suppress

import fsspec
import pytest

from ki67dask.storage.locations import locate
from tests.storage.seaweedfs import KEY, SECRET


@pytest.fixture(scope="session")
def s3(seaweedfs):
    """Point the environment at the server, and give s3fs's own view of it."""
    if not seaweedfs:
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    environment = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": seaweedfs.url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": str(seaweedfs.log.parent / "no-config"),
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setattr(fsspec.config, "conf", {})
        yield first_bucket(seaweedfs)


def first_bucket(server):
    fs = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
    deadline = time.monotonic() + 120
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(Exception):
            fs.makedirs("tests", exist_ok=True)
            for _ in range(2):  # The first may slip in before the master's warm-up of 15 s.
                fs.pipe_file("tests/ready", b"ready")
            return fs
        time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{server.log.read_text()[-2000:]}")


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
    fetch, turn = backend.cat_file, threading.Lock()

    def counted(*args, **options):
        with turn:  # Reads come from several threads at once.
            if len(sizes) == sizes.limit:
                sizes.limit = None  # Only once: what follows must not hide it.
                raise ConnectionResetError
            content = fetch(*args, **options)
            sizes.append(len(content))
        return content

    monkeypatch.setattr(backend, "cat_file", counted)
    return sizes
