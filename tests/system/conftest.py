import shutil
import signal

import pytest

pytest.register_assert_rewrite("browser", "harness", "host_calls", "incident")

from guestkit.debian import KERNEL_PACKAGES, cache_directory  # noqa: E402
from guestkit.images import Guest  # noqa: E402
from harness import ENGINES, LIVE_ENGINE, RECOUNT, REPLAY_ENGINE, Lab, engine_obstacle, recount  # noqa: E402
from incident import shared_incident  # noqa: E402
from seaweed import ABSENT, Seaweed, find_weed  # noqa: E402

FAILURES = pytest.StashKey()

# These start first, so that no worker is left alone with one of them at the end.
LONG_FILES = {
    "test_busy_server",
    "test_caches",
    "test_calls",
    "test_detect",
    "test_engines",
    "test_export_files",
    "test_export_streams",
    "test_gdb",
    "test_gdb_kernel",
    "test_gdb_process",
    "test_guests",
    "test_images",
    "test_jobs",
    "test_manual",
    "test_nondeterminism",
    "test_ps",
    "test_resume",
    "test_stores",
    "test_trace_channels",
    "test_trace_graphs",
    "test_trace_machines",
    "test_trace_midrun",
    "test_trace_programs",
    "test_trace_store",
}


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="how many recorders to kill at random")
    parser.addoption("--minutes", type=float, default=0, help="how long to keep the server busy")
    parser.addoption(
        "--recordings",
        type=int,
        default=2,
        help="how often to record each nondeterministic workload (at least 2)",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in LONG_FILES)


def pytest_exception_interact(node):
    node.config.stash[FAILURES].append(node)


def give_children_default_signals():
    """A background job or `nohup` ignores some signals. exec keeps that, but resets a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def pytest_configure(config):
    give_children_default_signals()
    config.stash[FAILURES] = []
    if not RECOUNT.exists():
        raise pytest.UsageError(f"{RECOUNT} does not exist: run scripts/test, which builds it")
    if not {LIVE_ENGINE, REPLAY_ENGINE} <= ENGINES:
        raise pytest.UsageError(f"RECOUNT_ENGINES is LIVE:REPLAY, each one of {sorted(ENGINES)}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the checkpoints of every program that a test starts out of the user's cache."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        # The packages of guests stay where they are, or every run would fetch them again.
        patch.setenv("RECOUNT_GUEST_CACHE", str(cache_directory()))
        patch.setenv("XDG_CACHE_HOME", str(directory))
        yield
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def kvm():
    if obstacle := engine_obstacle("kvm"):
        pytest.skip(f"kvm is unusable: {obstacle}")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not find_weed():
        pytest.skip(ABSENT)
    directory = tmp_path_factory.mktemp("seaweed")
    with Seaweed(directory) as server:
        yield server
    shutil.rmtree(directory)


def open_lab(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    failures = len(request.config.stash[FAILURES])
    yield Lab(directory)
    # Recordings are large, but one that fails to replay may be impossible to make again.
    if len(request.config.stash[FAILURES]) == failures:
        shutil.rmtree(directory)


@pytest.fixture
def lab(request, tmp_path_factory):
    yield from open_lab(request, tmp_path_factory)


@pytest.fixture(scope="module")
def module_lab(request, tmp_path_factory):
    """For a recording that the tests of one file share."""
    yield from open_lab(request, tmp_path_factory)


@pytest.fixture(scope="module")
def key(module_lab):
    """A secret key's file, beside its .pub."""
    path = module_lab.new_path("key")
    recount("keygen", "-o", path)
    return path


@pytest.fixture(scope="module", params=KERNEL_PACKAGES)
def kernel(request):
    """Runs a test once on each kernel."""
    return request.param


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The Incident that scripts/demo leaves. Its files are shared, so change none."""
    return shared_incident(tmp_path_factory.getbasetemp(), Guest.kernel)


@pytest.fixture(scope="module")
def incident(tmp_path_factory, kernel):
    """The same, on each kernel."""
    return shared_incident(tmp_path_factory.getbasetemp(), kernel)
