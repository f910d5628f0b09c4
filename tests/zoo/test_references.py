"""Only a missing network may skip the tests that need real weights."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import python
from tests.zoo.references import real_weights

# In a process of its own, since the hub's client reads its settings on import.
OUTCOME = """
import pytest, trtdsl as td
from tests.zoo.references import real_weights
try:
    real_weights("resnet18")
except pytest.skip.Exception:
    print("skipped")
except td.CheckpointError as error:
    print("failed:", error)
"""


@pytest.fixture
def outcome(tmp_path):
    """What becomes of a test whose hub is at a port of this machine, and whose cache is in `tmp_path`."""

    def run(port, offline="0"):
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_OFFLINE": offline, "no_proxy": "127.0.0.1"}
        folders = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "TRTDSL_TEST_WEIGHTS": ""}
        result = python("-c", OUTCOME, cwd=tmp_path, **hub, **folders)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as closed:  # bound but not listening, so it refuses connections
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


@pytest.mark.parametrize("offline", ["0", "1"], ids=["unreachable", "offline"])
def test_no_network_skips(outcome, closed_port, offline):
    assert outcome(closed_port, offline) == "skipped"


def test_a_damaged_file_fails(outcome, closed_port, tmp_path):
    repository, commit = tmp_path / "models--timm--resnet18.a1_in1k", "0" * 40
    for path, text in ("refs/main", commit), (f"snapshots/{commit}/model.safetensors", "damaged"):
        (repository / path).parent.mkdir(parents=True)
        (repository / path).write_text(text)
    printed = outcome(closed_port)
    assert printed.startswith("failed:")
    assert "model.safetensors" in printed


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        pytest.param(404, b"{}", "404", id="wrong id"),
        pytest.param(200, b"<html>", "Expecting value", id="no JSON"),
        pytest.param(200, b'{"id": "timm/resnet18.a1_in1k", "siblings": []}', "has no model", id="no checkpoint"),
    ],
)
def test_a_bad_answer_fails(outcome, status, body, message):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            printed = outcome(server.server_port)
        finally:
            server.shutdown()
    assert printed.startswith("failed:")
    assert message in printed


def test_a_folder_stands_in_for_the_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTDSL_TEST_WEIGHTS", str(tmp_path))
    with pytest.raises(pytest.skip.Exception, match="has no resnet18.safetensors"):
        real_weights("resnet18")
    (path := tmp_path / "resnet18.safetensors").touch()
    assert real_weights("resnet18") == str(path.resolve())
