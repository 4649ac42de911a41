import asyncio
import inspect

import looptime
import pytest

_LONGEST_SECONDS = 365 * 86400


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test on a simulated clock, on which one that hangs fails at once."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    with asyncio.Runner(loop_factory=looptime.new_event_loop) as runner:
        runner.run(asyncio.wait_for(test(**arguments), _LONGEST_SECONDS))
    return True
