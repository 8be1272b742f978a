import pickle
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest
from upath import UPath

from ki67dask import UsageError
from ki67dask.errors import StorageError
from ki67dask.storage.locations import beside, canonical, locate


@pytest.mark.parametrize("name", ["a#1.svs", "what?.svs", "a*.svs", "a[1].svs", "a::b%20.svs"])
def test_a_local_name_is_taken_literally(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locate(name) == locate(Path(name)) == tmp_path / name
    assert locate((tmp_path / name).as_uri()) == tmp_path / name


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/a.svs",
        "s3://key:hunter2/more@bucket/a.svs",
        "abfs://scans:hunter2@lab.dfs.core.windows.net/a.svs",
        "abfs://scans@lab.dfs.core.windows.net/a.svs?sig=hunter2",
        "https://hunter2@127.0.0.1/a.svs",
        "https://127.0.0.1/a.svs?signature=hunter2",
        "simplecache::s3://key:hunter2@bucket/a.svs",
        "zip://a.svs::s3://bucket/hunter2.zip",
        "nonsense://hunter2/a.svs",
        Path("s3://key:hunter2@bucket/a.svs"),
        UPath("s3://bucket/a.svs", secret="hunter2"),
    ],
    ids=str,
)
def test_a_url_that_cannot_be_used_is_refused_without_its_secret(url):
    with pytest.raises(UsageError) as refusal:
        locate(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("protocol", ["abfs", "abfss", "az"])
def test_an_azure_url_keeps_its_account(protocol, monkeypatch):
    class Azure(fsspec.AbstractFileSystem):
        connection_string = None

        def cat_file(self, path, **options):
            return f"{self.storage_options['account_name']}:{path}".encode()

    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda protocol: Azure)
    monkeypatch.setattr(fsspec, "filesystem", lambda protocol, **options: Azure(**options))
    root = f"{protocol}://scans@lab.dfs.core.windows.net"
    file = pickle.loads(pickle.dumps(beside(locate(f"{root}/tables"), "../a@b.svs")))
    assert canonical(locate(file)) == f"{root}/a@b.svs"
    assert str(file.parent / "c") == str(locate(root) / "c") == f"{root}/c"
    assert file.read_bytes() == b"lab:scans/a@b.svs"
    assert file != locate(f"{root}/a@b.svs".replace("lab", "other"))
    Azure.connection_string = "AccountName=other;AccountKey=hunter2"
    with pytest.raises(StorageError, match="not for the account lab"):
        locate(f"{root}/a.svs").read_bytes()


def test_a_missing_driver_is_named(monkeypatch):
    def absent(protocol):
        raise ImportError

    monkeypatch.setattr(fsspec, "get_filesystem_class", absent)
    with pytest.raises(UsageError, match="s3 extra"):
        locate("s3://bucket/a.svs")


def test_a_manifest_names_files_beside_it_or_anywhere(tmp_path):
    folder = locate("s3://bucket/study/tables/")
    assert str(beside(folder, "../scans/./a@b #1.svs")) == "s3://bucket/study/scans/a@b #1.svs"
    assert str(beside(tmp_path, "s3://other/a.svs")) == "s3://other/a.svs"
    assert beside(folder, str(tmp_path / "a.svs")) == beside(tmp_path, "a.svs")


def test_every_name_of_one_file_is_one_identity(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert canonical(tmp_path / "link" / "a") == canonical(tmp_path / "real" / "a")
    names = [
        "s3://bucket/a/b",
        "S3://bucket/a/b/",
        "s3://bucket/c/../a/b",
        UPath("s3://bucket/a/b"),
    ]
    assert {canonical(locate(name)) for name in names} == {"s3://bucket/a/b"}


def test_a_task_carries_a_url_and_no_key(remote):
    (remote / "a").write_bytes(b"1")
    carried = pickle.dumps(remote / "a")
    assert b"ki67-test" not in carried
    assert pickle.loads(carried).read_bytes() == b"1"


def test_help_does_not_wait_for_fsspec():
    script = (
        "import sys, ki67dask.cli.main, ki67dask.storage.files; sys.exit('fsspec' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
