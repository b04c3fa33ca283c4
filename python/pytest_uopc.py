"""uopc's pytest plugin. It is outside the package, so that a run which does not use it imports
neither uopc nor NumPy."""

from __future__ import annotations

from collections.abc import Iterator

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("uopc")
    group.addoption(
        "--uopc-device",
        action="append",
        metavar="NAMES",
        help="devices for the uopc_device fixture, separated by commas, or 'all' "
        "(default: uopc's default device)",
    )
    group.addoption(
        "--uopc-require",
        action="store_true",
        help="fail, and do not skip, the tests of a device that is absent",
    )
    group.addoption(
        "--uopc-as-tinygrad", action="store_true", help="make `import tinygrad` mean uopc"
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.uopc_as_tinygrad:
        from uopc._tinygrad import alias

        alias()


def _chosen(config: pytest.Config) -> list[str]:
    from uopc import Device

    names: list[str] = []
    for name in ",".join(config.getoption("uopc_device") or [Device.DEFAULT]).split(","):
        try:
            names += Device if name.strip().lower() == "all" else [Device[name.strip()].device]
        except ValueError as error:
            raise pytest.UsageError(f"--uopc-device: {error}") from None
    return list(dict.fromkeys(names))


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("uopc_device"):
        _chosen(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "uopc_device" not in metafunc.fixturenames:
        return
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if "uopc_device" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return  # the test names its own devices
    metafunc.parametrize("uopc_device", _chosen(metafunc.config), indirect=True)


@pytest.fixture
def uopc_device(request: pytest.FixtureRequest) -> Iterator[str]:
    """The name of each device that --uopc-device chose. It is the default one during the test."""
    from uopc import Device

    # pytest cannot parametrize the methods of a unittest.TestCase, which get the first.
    device = Device[getattr(request, "param", None) or _chosen(request.config)[0]]
    if absence := device.why_absent:
        stop = pytest.fail if request.config.getoption("uopc_require") else pytest.skip
        stop(f"{device.device} is absent: {absence}")
    before, Device.DEFAULT = Device.DEFAULT, device.device
    yield device.device
    Device.DEFAULT = before
