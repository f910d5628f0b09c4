"""What every function that writes a file owes to the files that are there already."""

import concurrent.futures
import os
import resource
import signal
import stat

import pytest

import trtdsl as td
from tests.support import python
from trtdsl.core import writing

pytestmark = pytest.mark.filterwarnings("ignore:Triton needs a standard")
unprivileged = pytest.mark.skipif(os.geteuid() == 0, reason="root may write anything")
NAMES = {"engine": "net.plan", "calibration": "scales.json", "drawing": "net.svg", "triton": "config.pbtxt"}


@pytest.fixture(scope="module")
def network():
    return td.trace(td.relu, td.Input("x", (2, 3)))


@pytest.fixture(scope="module")
def engine(network):
    return network.build()


@pytest.fixture(scope="module")
def other():
    return td.build(td.sigmoid, td.Input("other", (4,)))


@pytest.fixture(params=NAMES)
def writer(request, network, engine, tmp_path):
    """A function that saves something, and the file that it writes."""
    path = tmp_path / "net" / NAMES[request.param]
    path.parent.mkdir()
    if request.param == "triton":
        return lambda: td.export_triton(engine, tmp_path, "net"), path
    saved = {"engine": engine, "calibration": td.Calibration({"a": 1.0}, "max", 1), "drawing": network.draw()}
    return lambda: saved[request.param].save(path), path


def hidden(folder):
    return [path.name for path in folder.rglob(".*")]


def test_saving_again_keeps_the_mode(writer):
    save, path = writer
    save()
    files = [file for file in path.parent.rglob("*") if file.is_file()]
    for file in files:
        file.chmod(0o600)
    save()
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600} and not hidden(path.parent)


def test_a_pipe_is_not_replaced(writer):
    save, path = writer
    os.mkfifo(path)
    with pytest.raises(td.Error, match="a pipe, a socket or a device"):
        save()
    assert path.is_fifo() and os.listdir(path.parent) == [path.name]


def test_a_link_is_written_through(writer, tmp_path):
    save, path = writer
    (tmp_path / "real").write_text("old")
    path.symlink_to("../real")
    save()
    assert path.is_symlink() and (tmp_path / "real").stat().st_size > 50


def test_a_loop_of_links_is_refused(writer):
    save, path = writer
    path.symlink_to(path.name)
    with pytest.raises(td.Error, match="levels of symbolic links"):
        save()


@unprivileged
def test_a_read_only_file_is_not_replaced(writer):
    save, path = writer
    path.write_text("mine")
    path.chmod(0o444)
    with pytest.raises(td.Error, match="read-only"):
        save()
    assert path.read_text() == "mine"


def test_running_out_of_room_loses_nothing(writer):
    save, path = writer
    save()
    before = {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, limits[1]))
    try:
        with pytest.raises(td.Error, match="can't write.*too large"):
            save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()} == before


def test_a_name_that_ends_in_a_slash_is_no_file(engine, network, tmp_path):
    for saved in engine, td.Calibration({"a": 1.0}, "max", 1), network.draw():
        with pytest.raises(td.Error, match="names a folder"):
            saved.save(f"{tmp_path}/new.svg/")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("content", ['{"model_type": "bert"}', "[1, 2]", "// not even JSON"])
def test_anothers_json_is_not_replaced_by_metadata(engine, tmp_path, content):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(td.EngineError, match="config.json, which isn't an engine's"):
        engine.save(tmp_path / "config")
    assert os.listdir(tmp_path) == ["config.json"] and (tmp_path / "config.json").read_text() == content
    (tmp_path / "config.json").rename(tmp_path / "moved.json")
    engine.save(tmp_path / "config")
    assert td.load(tmp_path / "config").inputs == engine.inputs


def test_metadata_of_ours_that_is_cut_off_is_replaced(engine, tmp_path):
    engine.save(tmp_path / "net.plan")
    os.truncate(tmp_path / "net.plan.json", 100)
    engine.save(tmp_path / "net.plan")
    assert td.load(tmp_path / "net.plan").inputs == engine.inputs


def test_what_a_killed_save_left_goes_with_the_next(engine, other, tmp_path):
    engine.save(tmp_path / "net.plan")
    other.save(tmp_path / "other.plan")
    script = """
import os, trtdsl as td
os.fsync = lambda _: os.kill(os.getpid(), 9)
td.load("other.plan").save("net.plan")
"""
    assert python("-c", script, cwd=tmp_path).returncode == -signal.SIGKILL
    assert hidden(tmp_path) and td.load(tmp_path / "net.plan").inputs == engine.inputs
    other.save(tmp_path / "net.plan")
    assert not hidden(tmp_path)


def test_only_abandoned_partial_files_go(engine, tmp_path):
    old, recent, foreign = (tmp_path / f".{name}.partial" for name in ("a" * 32, "b" * 32, "download"))
    for path in old, recent, foreign:  # the first two as an earlier release, which took no lock, named them
        path.touch()
    for path in old, foreign:
        os.utime(path, (0, 0))
    with writing.replacing(tmp_path / "slow") as file:
        file.write(b"still writing")
        engine.save(tmp_path / "net.plan")
    assert (tmp_path / "slow").read_bytes() == b"still writing"
    assert sorted(hidden(tmp_path)) == [recent.name, foreign.name]


@pytest.mark.filterwarnings("error")
def test_saves_and_loads_at_once_see_whole_engines(engine, other, tmp_path):
    path = tmp_path / "net.plan"
    engine.save(path)

    def work(index):
        (engine, other)[index % 2].save(path)
        return td.load(path).inputs[0].name

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(40))) <= {"x", "other"}
    assert sorted(os.listdir(tmp_path)) == ["net.plan", "net.plan.json"]


def test_metadata_is_found_through_links(engine, other, tmp_path):
    engine.save(tmp_path / "v1" / "net.plan")
    (tmp_path / "latest.plan").symlink_to("v1/net.plan")
    (tmp_path / "served.plan").symlink_to("latest.plan")
    assert td.load(tmp_path / "served.plan").serialized.inputs == engine.inputs
    other.save(tmp_path / "served.plan")
    for name in "served.plan", "v1/net.plan":
        assert td.load(tmp_path / name).serialized.inputs == other.inputs


def test_metadata_is_found_beside_a_link_as_in_a_hub_cache(engine, tmp_path):
    engine.save(tmp_path / "net.plan")
    for name, blob in ("net.plan", "1f"), ("net.plan.json", "2e"):
        (tmp_path / name).rename(tmp_path / blob)
        (tmp_path / name).symlink_to(blob)
    assert td.load(tmp_path / "net.plan").serialized.inputs == engine.inputs


@pytest.mark.parametrize("path", [b"ftrt\0\0\0", None, 3, "a\0b", "~no-such-user/a"], ids=repr)
@pytest.mark.parametrize("read", [td.load, td.Calibration.load, td.read_checkpoint, td.load_plugins])
def test_reading_what_is_no_path(read, path):
    with pytest.raises(td.Error, match="a path|no-such-user"):
        read(path)


def test_the_advice_for_a_plans_bytes_works(engine, tmp_path):
    (plan,) = engine.serialized.plans
    with pytest.raises(td.ArgumentError, match="got bytes.*write them"):
        td.load(plan)
    with pytest.raises(td.ArgumentError, match="a path is needed"):
        engine.save(None)
    (tmp_path / "bare").write_bytes(plan)
    assert td.load(tmp_path / "bare").serialized.plans == [plan]
