"""Clocks, memory and targets."""

import asyncio
import statistics
import time
from pathlib import Path

import psutil


async def timed(awaitable):
    start = time.perf_counter()
    await awaitable
    return (time.perf_counter() - start) * 1000


async def interleaved(actions, rounds):
    """The median time of each action. Turns rotate, so that none always follows the same one."""
    times = [[] for _ in actions]
    for number in range(rounds):
        for index in range(number, number + len(actions)):
            times[index % len(actions)].append(await timed(actions[index % len(actions)]()))
    return [statistics.median(series) for series in times]


async def quiet():
    """Until an earlier step's aftermath, such as a spare kernel's start, is over."""
    await asyncio.sleep(1.1)
    for _ in range(10):
        if await asyncio.to_thread(psutil.cpu_percent, 0.3) < 20:
            return


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def verdict(value, most):
    return "" if most is None else f"{most:g}: {'met' if value <= most else 'MISSED'}"
