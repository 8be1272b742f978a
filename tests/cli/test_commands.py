import json
import re
import signal
import subprocess
import sys
from inspect import signature

import pytest

import ki67dask
from ki67dask.cli.main import main
from tests.scenes import render, save, save_marked_set
from tests.slides import writers


def program(*words, cwd):
    command = [sys.executable, "-m", "ki67dask", *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run in this process, which is quicker, and give (exit status, output, errors)."""

    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["ki67dask", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_demo_measures_its_true_index(tmp_path):
    run = program("demo", "--out", "demo", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    true, measured = (
        float(re.search(rf"{name} index: +([\d.]+)%", run.stdout)[1])
        for name in ("True", "Measured")
    )
    assert measured == pytest.approx(true, abs=1)
    assert (tmp_path / re.search("Report: (.*)", run.stdout)[1]).is_file()
    assert "Dashboard: http://127.0.0.1:" in run.stderr


def test_a_damaged_tile_is_one_line_and_exit_status_1(scene, tmp_path):
    save(tmp_path / "good.jpg", scene.rgb)
    (tmp_path / "bad.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:50_000])
    options = "--out", "out", "--mpp", "0,5", "--method", "nuclei", "--workers", "1"
    run = program("score", "bad.jpg", "good.jpg", *options, cwd=tmp_path)
    assert run.returncode == 1
    assert "good: Ki67 index" in run.stdout
    assert "bad.jpg is damaged" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("score a.png --out out", 1, "gives no pixel size; give the real one in µm with --mpp"),
        ("score a.png --out out --mpp 250", 2, "not a plausible pixel size"),
        ("score notes.docx --out out", 2, "is not an image"),
        ("score notes.svs --out out", 1, "is not an image"),
        ("score nothing.svs --out out", 2, "There is no file"),
        ("score a.png --out notes.svs/out --mpp 0.5", 2, "Cannot write to"),
        ("score a.png --out out --mpp 0.5 --roi notes.svs", 2, "not valid GeoJSON"),
        ("score a.png --out out --mpp 0.5 --model notes.svs", 2, "not a ki67dask model"),
        ("score a.png --out out --assign 9=positive", 2, "a cluster from 1 to 6"),
        ("score a.png --out out --workers 0", 2, "--workers must be"),
        ("score a.png --out out --scheduler x --workers 2", 2, "--workers is for"),
        ("score a.png --out out --scheduler x --cluster y", 2, "not both"),
        ("score a.png --out out --tls-cert x", 2, "need --scheduler"),
        ("score a.png --out out --config notes.svs", 2, "is not TOML"),
        ("convert a.png notes.svs/z", 2, "Cannot write to"),
        ("convert a.png z --zarr-format 4", 2, "--zarr-format must be"),
        ("info notes.svs", 1, "is not an image"),
        ("train a.png notes.svs --out m", 2, "no header row"),
    ],
)
def test_bad_input_gets_one_line_before_a_cluster_starts(
    line, status, message, command, scene, tmp_path
):
    save(tmp_path / "a.png", scene.rgb[:64, :64])
    for name in ("notes.docx", "notes.svs"):
        (tmp_path / name).write_text("not a slide")
    code, _, errors = command(line)
    assert code == status
    assert message in errors
    assert [line[:7] for line in errors.splitlines() if not line.startswith("Needs")] == ["error: "]


def test_a_termination_unwinds_the_command_as_ctrl_c_does(command, monkeypatch):
    monkeypatch.setattr(ki67dask, "open_slide", lambda _: signal.raise_signal(signal.SIGTERM))
    assert command("info a.svs")[0] == 128 + signal.SIGTERM


def test_options_come_from_a_file_unless_they_are_typed(command, monkeypatch, tmp_path):
    def spy(inputs, out, *, mpp, roi, group_by, tma, placing, settings):
        assert group_by == ["site"]
        seen.update(out=out, mpp=mpp, settings=settings)
        sys.exit(0)

    seen, config = {}, tmp_path / "study" / "s.toml"
    config.parent.mkdir()
    config.write_text(
        "out = 'here'\nMPP = 0.25\nk = 4\npatch-px = [100, 200]\nelbow = true\n"
        "keep_pyramids = false\nassign = {2 = 'positive'}\ngroup-by = 'site'"
    )
    monkeypatch.setattr(ki67dask, "plan", spy)
    command("score a.png --k 5 --config study/s.toml --dry-run")
    settings = ki67dask.Settings(k=5, patch_px=(100, 200), elbow=True, assign={2: "positive"})
    assert seen == {"out": str(config.parent / "here"), "mpp": 0.25, "settings": settings}
    config.write_text("dab_cutof = 0.2\nmpp = [1]")
    code, _, errors = command("score a.png --out out --config study/s.toml")
    assert code == 2
    assert re.search(r"did you mean dab_cutoff\?\n  mpp takes one value", errors)


@pytest.mark.parametrize(
    ("line", "workflow", "expected"),
    [
        ("score a --out o --performance-report p", "score", {"performance_report": "p"}),
        ("evaluate m p --mpp 0,25", "evaluate", {"mpp": 0.25, "client": None}),
        ("train m p --out o --from-scratch", "train", {"start": ki67dask.Shape()}),
        ("convert a b --zarr-format 2", "convert", {"slide": "a", "out": "b", "zarr_format": 2}),
        ("warp d a b --to FIXED", "warp", {"to": "fixed"}),
        ("register a b --out o --section 2", "register", {"section": 2, "moving_section": None}),
        ("regions a --out o --nuclei YIQ", "compare_regions", {"nuclei": "yiq"}),
        ("he dataset p --out o --low 20", "he_dataset", {"low": 20, "high": 60}),
        ("he train d --out o --shuffle-labels", "he_train", {"shuffle_labels": True}),
        ("he predict a --model m --out o --device CPU", "he_predict", {"device": "cpu"}),
    ],
)
def test_a_command_passes_its_options_to_the_function(
    line, workflow, expected, command, monkeypatch
):
    def spy(**given):
        seen.update(parameters.bind(**given).arguments)
        sys.exit(0)

    seen, parameters = {}, signature(getattr(ki67dask, workflow))
    monkeypatch.setattr(ki67dask, workflow, spy)
    command(line)
    assert expected.items() <= seen.items()


def test_a_dry_run_lists_the_work_and_writes_nothing(command, scene, tmp_path):
    save(tmp_path / "in" / "a.png", scene.rgb)
    (tmp_path / "in" / "b.svs").touch()
    code, output, _ = command("score in --out out --mpp 0.5 --dry-run")
    assert code == 0
    assert re.search(r"(?s)score +0.9 Mpx  a: .*fail +b: .*empty.*Disk: up to \d", output)
    assert not (tmp_path / "out").exists()


def test_info_tells_where_a_pixel_size_came_from(command, scene, tmp_path):
    writers.svs(tmp_path / "a.svs", scene.rgb)
    writers.tiff(tmp_path / "b.tif", scene.rgb, (1000, 1000))
    facts = json.loads(command("info a.svs --json")[1])
    assert [facts[key] for key in ("width", "height", "levels", "mpp")] == [1101, 777, 2, 0.5]
    assert "0.5 µm, from Aperio metadata" in command("info a.svs")[1]
    assert "false: 1000 µm" in command("info b.tif")[1]
    assert json.loads(command("info b.tif --json")[1])["mpp"] is None


@pytest.mark.usefixtures("no_new_cluster")
def test_train_ends_with_a_comparison_and_evaluate_takes_its_model(command, tmp_path):
    save_marked_set(tmp_path, [render((256, 320), seed=seed, tumour_cover=1) for seed in (1, 2)])
    code, output, _ = command("train manifest.csv points.csv --out m --steps 3")
    assert code == 0
    assert re.search(r"bundled model +\d.*\nnew model +\d", output)
    assert "not shown to beat the bundled model" in output
    assert "a copy of the bundled model" in output
    code, output, _ = command("evaluate manifest.csv points.csv --model m")
    assert code == 0
    assert re.search(r"^pooled +[01]\.\d{3}", output, re.MULTILINE)


def test_help_imports_nothing_heavy():
    """Typer builds every command, and reads its annotations, to show the help of one."""
    code = (
        "import sys; from ki67dask.cli.main import app; app(['--help'], standalone_mode=False);"
        "print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "score" in run.stdout
    modules = set(run.stderr.split())
    assert "ki67dask.cli.score" in modules
    assert not modules & {"torch", "dask", "distributed", "numpy", "fsspec", "filelock"}
