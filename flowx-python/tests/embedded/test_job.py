import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import flowx
import pytest

from support import Tally, capability, clicks, declare, eventually, python, raises, tally


@pytest.fixture(autouse=True)
def children_find_the_tests(monkeypatch):
    here = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", f"{here}{os.pathsep}{here.parent}", prepend=os.pathsep)


def host(*steps, **options):
    def body(flow):
        for step in (tally, *steps):
            flow = flow.step(step)
        return flow

    return flowx.Host(declare(body), **{"side_output": "table"} | options)


def test_a_job_has_a_status_a_checkpoint_and_an_outcome(caplog):
    caplog.set_level(logging.INFO, "flowx")
    flowx.publish("clicks", [*clicks(0, 60), *clicks(1)])
    with host(side_output=flowx.connectors.rejected_file("late.jsonl")).start() as job:
        eventually(lambda: job.status()["subscriptions"][0]["diverted"].get("late"))
        job.checkpoint()
    assert job.wait() == flowx.Completed("Shutdown")
    assert json.loads(Path("late.jsonl").read_text())["reason"] == "late"
    assert any(record.name == "flowx" and "test/clicks" in record.message for record in caplog.records)
    with raises("host.not_running"):
        job.checkpoint()


def test_a_coroutine_runs_on_the_callers_loop_where_blocking_calls_raise():
    async def main():
        loops = asyncio.Queue()

        @capability("at_least_once")
        async def note(tally: Tally) -> None:
            await loops.put(asyncio.get_running_loop())

        await asyncio.to_thread(flowx.publish, "clicks", clicks(0, 60))
        async with await host(note).start_async() as job:
            assert await loops.get() is asyncio.get_running_loop()
            for call in (host().start, host().run, job.status, job.checkpoint, job.wait, job.shutdown, job.cancel):
                with pytest.raises(RuntimeError, match="_async"):
                    call()
            waiting = asyncio.create_task(job.wait_async())
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)
            await job.checkpoint_async()
            assert (await job.status_async())["subscriptions"]
        return await job.wait_async()

    assert asyncio.run(main()) == flowx.Completed("Shutdown")


def test_cancelling_loses_nothing():
    began, totals = threading.Event(), []

    @capability("idempotent")
    async def hangs_once(tally: Tally) -> None:
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()
        totals.append(tally.total)

    flowx.publish("clicks", clicks(0, 60))
    job = host(hangs_once).start()
    assert began.wait(60)
    assert job.cancel() == flowx.Cancelled("Requested")
    assert host(hangs_once, until_caught_up=True).run() == flowx.Completed("CaughtUp")
    assert totals == [1]


def test_a_key_outvotes_the_environment(monkeypatch):
    monkeypatch.setenv("FLOWX_POSTGRES_CONNECTION", "nonsense")
    host(config=flowx.Config(data_dir="here"), until_caught_up=True).run()
    assert Path("here/journal.sqlite").exists()
    with raises("config.invalid", "FLOWX_LEASE_TTL"):
        host(config=flowx.Config(data_dir="here", lease_ttl="soon")).start()


PROGRAM = """
import asyncio, signal, sys, threading
from support import *

# As at a terminal. A shell's background job inherits a SIGINT that is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

@capability("at_least_once")
def busy(tally: Tally) -> None:
    print("busy", flush=True)
    while {is_stuck}:
        pass

flow = declare(lambda flow: flow.step(tally).step(busy))
host = flowx.Host(flow, side_output="table")

async def main():
    async with await host.start_async() as job:
        await job.wait_async()

{ending}
"""


def started(ending, is_stuck=False):
    flowx.publish("clicks", clicks(0, 60))
    program = PROGRAM.format(ending=ending, is_stuck=is_stuck)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    child = subprocess.Popen([sys.executable, "-c", program], text=True, **pipes)
    assert child.stdout.readline() == "busy\n"
    return child


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_shuts_a_running_host_down(number):
    child = started("print(host.run())")
    child.send_signal(number)
    assert child.communicate(timeout=120) == ("Completed(reason='Shutdown')\n", "")
    assert child.returncode == 0


@pytest.mark.parametrize("ending", ["host.start().wait()", "asyncio.run(main())"])
def test_ctrl_c_in_any_wait_finishes_the_window_before_the_exit(ending):
    child = started(ending)
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate(timeout=120)[1]
    again = "flowx.Host(flow, side_output='table', until_caught_up=True).run()"
    assert "busy" not in python("-c", PROGRAM.format(ending=again, is_stuck=False))


def test_the_interpreter_exits_although_a_step_never_ends():
    child = started("job = host.start(); sys.stdin.read()", is_stuck=True)
    child.communicate("", timeout=120)
    assert child.returncode == 0


def test_a_forked_child_is_told_to_spawn():
    program = """
import os, flowx
flowx.publish("a", [{}])
if os.fork() == 0:
    try:
        flowx.publish("a", [{}])
    except flowx.FlowXError as error:
        print(error)
else:
    os.wait()
"""
    assert "`spawn`" in python("-c", program)


LEFT_RUNNING = """
import asyncio, threading, flowx
from support import *
from test_connectors import Log, LogReader

async def close(self):
    await asyncio.to_thread(print, "closed")

LogReader.close = close
began = threading.Event()

@capability("idempotent")
async def stuck() -> None:
    began.set()
    await asyncio.to_thread(threading.Event().wait)

async def until_begun():
    while not began.is_set():
        await asyncio.sleep(0.01)

sources = {{"clicks": Log(*clicks(0, 60))}}
host = flowx.Host(declare(lambda flow: flow.step(stuck)), side_output="table", sources=sources)
{ending}
"""


@pytest.mark.parametrize(
    "ending",
    [
        "host.start(); began.wait()",
        "loop = asyncio.new_event_loop(); loop.set_default_executor(flowx._home._Executor())\n"
        "loop.run_until_complete(host.start_async()); loop.run_until_complete(until_begun())",
    ],
)
def test_the_exit_closes_a_reader_although_a_thread_is_stuck_or_the_loop_has_stopped(ending):
    assert python("-c", LEFT_RUNNING.format(ending=ending)) == "closed\n"
