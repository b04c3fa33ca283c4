"""Runs every test that takes `device` once for each device, and keeps caches out of the home."""

import os
import tempfile

import pytest

_cache = tempfile.TemporaryDirectory(prefix="uopc-tests-")
os.environ["UOPC_CACHE_DIR"] = _cache.name
os.environ.setdefault("DEV", "CPU")  # or tinygrad writes its choice there, for every later process
os.environ["POCL_CACHE_DIR"] = os.path.join(_cache.name, "pocl")
os.environ["POCL_WORK_GROUP_SPECIALIZATION"] = "0"  # or PoCL compiles each kernel twice
os.environ["MESA_SHADER_CACHE_DIR"] = os.path.join(_cache.name, "mesa")
os.environ["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"  # which prints what it finds
os.environ["VK_LAYER_ENABLES"] = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"

import vulkan_checks  # noqa: E402

from uopc import Device  # noqa: E402

HOST_DEVICES = ("CPU", "CLANG", "INTERP")


def pytest_addoption(parser):
    parser.addoption("--pretrained", action="store_true", help="download and test real models")
    parser.addoption("--opinfo", help="dtypes in which to run all of PyTorch's OpInfo samples")
    parser.addoption("--opinfo-samples", type=int, help="how many of them to run for each op")
    parser.addoption(
        "--device",
        action="append",
        help="devices to test, separated by commas; an absent one fails "
        "(default: those of the host that are present, and DEV)",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "pretrained: downloads a model, and needs --pretrained")


def pytest_runtest_setup(item):
    if item.get_closest_marker("pretrained") and not item.config.getoption("--pretrained"):
        pytest.skip("needs --pretrained")


def pytest_generate_tests(metafunc):
    given = metafunc.config.getoption("--device")
    names = [Device[name].device for group in given or () for name in group.split(",")]
    if "gpu" in metafunc.fixturenames:
        gpus = [name for name in names or Device if name.partition(":")[0] not in HOST_DEVICES]
        metafunc.parametrize("gpu", gpus, indirect=True)
    if "device" in metafunc.fixturenames:
        # A GPU's compiler takes up to a second for each of the suite's thousands of kernels.
        usual = list(dict.fromkeys([*HOST_DEVICES, Device.DEFAULT]))
        metafunc.parametrize("device", names or usual, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.passed and "vulkan" in item.nodeid.lower():
        if fault := vulkan_checks.fault(report.capstdout, _cache.name):
            report.outcome, report.longrepr = "failed", fault
    return report


def pytest_unconfigure():
    _cache.cleanup()


def _as_default(request):
    if absence := Device[request.param].why_absent:
        (pytest.fail if request.config.getoption("--device") else pytest.skip)(absence)
    before, Device.DEFAULT = Device.DEFAULT, request.param
    yield request.param
    Device.DEFAULT = before


@pytest.fixture
def device(request):
    """The name of a device, which is also the default one during the test."""
    yield from _as_default(request)


@pytest.fixture
def gpu(request):
    """The same for the devices that have a driver. Unless some are named, all are tried."""
    yield from _as_default(request)


@pytest.fixture
def clang():
    """For tests of the C compiler's device itself."""
    if absence := Device["CLANG"].why_absent:
        pytest.skip(absence)
    return "CLANG"
