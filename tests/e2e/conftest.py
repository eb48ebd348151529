"""Fixtures that start things on loopback and end them when a test is over."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest
from playwright.sync_api import Browser

from harness import Backend, Engine, Gauge, Home, offline
from harness.browser import chromium


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "offline: the test runs in a network namespace that has only loopback")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Hands an `offline` test to a second pytest in a namespace. Both make its fixtures, so those start no server."""
    if not pyfuncitem.get_closest_marker("offline") or offline.is_inside():
        return None
    done = offline.run(
        [sys.executable, "-m", "pytest", "-q", "--color=no", pyfuncitem.nodeid], pyfuncitem.config.rootpath
    )
    # A skipped test also ends with the code 0.
    if done.returncode != 0 or not re.search(r"^1 passed", done.stdout, re.MULTILINE):
        pytest.fail(done.stdout, pytrace=False)
    return True


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_backend(cleanup: ExitStack) -> Callable[..., Backend]:
    """Takes the arguments of `Backend`."""
    return lambda *script, **options: cleanup.enter_context(Backend(*script, **options))


@pytest.fixture
def start_gauge(cleanup: ExitStack) -> Callable[..., Gauge]:
    """Takes the arguments of `Gauge`. Its log is shown if the test fails."""

    def start(*flags: str, **options: object) -> Gauge:
        gauge = cleanup.enter_context(Gauge(*flags, **options))
        cleanup.callback(lambda: print(gauge.log()))
        return gauge

    return start


@pytest.fixture
def home(cleanup: ExitStack) -> Home:
    return cleanup.enter_context(Home())


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    """Playwright keeps an event loop running, so it must end before the tests of other modules start their own."""
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def engine() -> Iterator[Engine]:
    """One llama.cpp with two slots, shared by all tests. Every answer runs to its token limit."""
    # Set for the server, because its Messages route drops a request's own `ignore_eos`.
    with Engine("--ignore-eos", "--temp", "0") as running:
        yield running
