import asyncio
import inspect
from contextlib import ExitStack, closing

import pytest

from fault_proxy import FaultProxy
from shapestream import AsyncClient, Client


class BlockingAdapter:
    """Gives an async object the blocking interface, so that one test covers both clients."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        attribute = getattr(self._target, name)
        if not callable(attribute):
            return attribute
        return lambda *args, **options: self._adapt(attribute(*args, **options))

    def __enter__(self):
        return BlockingAdapter(self._runner.run(self._target.__aenter__()), self._runner)

    def __exit__(self, *_):
        self._runner.run(self._target.__aexit__(None, None, None))

    def _adapt(self, value):
        if inspect.iscoroutine(value):
            return self._runner.run(value)
        if inspect.isasyncgen(value):
            return self._iterate(value)
        return BlockingAdapter(value, self._runner)

    def _iterate(self, generator):
        while (item := self._runner.run(anext(generator, None))) is not None:
            yield item


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """A function with the arguments of `Client` that returns an open client of either class."""
    with ExitStack() as stack:
        if request.param == "blocking":
            yield lambda *args, **options: stack.enter_context(Client(*args, **options))
        else:
            runner = stack.enter_context(asyncio.Runner())
            yield lambda *args, **options: stack.enter_context(
                BlockingAdapter(AsyncClient(*args, **options), runner)
            )


@pytest.fixture
def proxy(stub, call_options):
    with closing(FaultProxy(stub, call_options)) as running:
        yield running
