import gc
import os
import tempfile

import pytest
from PIL import Image

import trtdsl as td

_open_image = Image.open
_OF_MODELS = "nn", "onnx_files", "ops", "pytorch", "zoo"  # folders whose tests aren't about profiles

# Set before anything builds, and inherited by the processes that tests start.
_cache = tempfile.TemporaryDirectory(prefix="trtdsl-tests-")
os.environ["TRTDSL_CACHE_DIR"] = _cache.name
# Ultralytics, a reference, would otherwise go online, install packages and write to the user's settings.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=_cache.name)
if _is_worker := "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests, and build every default profile")


def _is_quick(config):
    return not (config.getoption("slow") or td.has_gpu())


def pytest_configure(config):
    """With worksteal, a worker keeps to its own files and their fixtures, and takes others only once it is idle."""
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """What collection imports lives for good, so the garbage collector needn't walk it again and again."""
    gc.disable()
    yield
    gc.collect()
    gc.freeze()
    gc.enable()


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and _is_quick(config):
            item.add_marker(pytest.mark.skip(reason="needs --slow"))
        if item.get_closest_marker("gpu") and not td.has_gpu():
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU, but {td.cuda.unavailable()}"))


@pytest.fixture(scope="session", autouse=True)
def _keep_bytecode(tmp_path_factory):
    """Where none may be written beside the source, each process that a test starts would compile its imports anew."""
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        folder = tmp_path_factory.getbasetemp()
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str((folder.parent if _is_worker else folder) / "bytecode"))


@pytest.fixture(autouse=True)
def _restore_pillow():
    """Importing Ultralytics replaces `Image.open`, which would change the errors that later tests see."""
    Image.open = _open_image


@pytest.fixture
def is_quick(request):
    return _is_quick(request.config)


@pytest.fixture
def build(request, is_quick):
    """`Network.build`, uncached. Each profile costs a build, so a quick run gives a model only its declared range."""
    defaults = {"cache": False}
    if request.path.parent.name in _OF_MODELS and is_quick:
        defaults["profiles"] = [[]]
    return lambda network, **options: network.build(**defaults | options)


@pytest.fixture(params=["simulator", pytest.param("engine", marks=pytest.mark.gpu)])
def runner(request, build):
    """Builds a real plan from a network, and returns a function that runs it: on the simulator, or on the GPU."""

    def prepare(network, **options):
        engine = build(network, **options)
        return engine if request.param == "engine" else network.simulate

    prepare.on_gpu = request.param == "engine"
    return prepare
