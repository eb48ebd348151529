"""Fixtures that start things on loopback and end them when a test is over."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from harness import Backend, Engine, Gauge


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_backend(cleanup: ExitStack) -> Callable[..., Backend]:
    """Takes the arguments of `Backend`."""
    return lambda *script: cleanup.enter_context(Backend(*script))


@pytest.fixture
def start_gauge(cleanup: ExitStack) -> Callable[..., Gauge]:
    """Takes the arguments of `Gauge`. Its log is shown if the test fails."""

    def start(*flags: str, **options: object) -> Gauge:
        gauge = cleanup.enter_context(Gauge(*flags, **options))
        cleanup.callback(lambda: print(gauge.log()))
        return gauge

    return start


@pytest.fixture(scope="session")
def engine() -> Iterator[Engine]:
    """One llama.cpp with two slots, shared by all tests. Every answer runs to its token limit."""
    # Set for the server, because its Messages route drops a request's own `ignore_eos`.
    with Engine("--ignore-eos", "--temp", "0") as running:
        yield running
