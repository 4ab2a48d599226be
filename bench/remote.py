"""Cellwright on the tests' Colab emulator, beside a local kernel and Google's CLI."""

import asyncio
import hashlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measuring import interleaved, peak_memory, timed, verdict
from subjects import CODE, RESULT, Cellwright

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.emulator import Colab
from support.emulator.programs import official_cli

FILE_BYTES = 500_000_000


class OfficialCli:
    def __init__(self, colab, home):
        (home / ".config/colab-cli/settings.json").write_text('{"enable_update_check": false}')
        self._variables = {**colab.env, "HOME": str(home), "PYTHONUNBUFFERED": "1"}

    def call(self, *arguments):
        command = [official_cli(), *arguments]
        subprocess.run(command, env=self._variables, check=True, capture_output=True)

    def time_to_result(self):
        """Until it prints the result, since it often stalls for 10 s on closing."""
        start = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([official_cli(), "exec"], env=self._variables, **pipes) as process:
            process.stdin.write(f"print({CODE})")
            process.stdin.close()
            assert any(RESULT in line for line in process.stdout)
            return (time.perf_counter() - start) * 1000


async def warm_cell(work, variables, rounds):
    async with Cellwright(work, variables) as far, Cellwright(work) as near:
        await far.call("open_workspace", runtime="colab:T4")
        await interleaved([far.run, near.run], 5)
        times = await interleaved([far.run, near.run], rounds)
        for subject in (far, near):
            await subject.call("close_workspace")
        return times


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def round_trip(work, colab, variables):
    """Seconds up and down, each across a cut connection, and the daemon's peak memory."""
    with (work / "large.bin").open("wb") as file:
        for _ in range(FILE_BYTES // 1_000_000):
            file.write(os.urandom(1_000_000))
    await asyncio.to_thread(Cellwright(work).shut_down)
    async with Cellwright(work, variables) as ours:
        await ours.call("open_workspace", runtime="colab:T4", workspace="transfer")
        colab.cut_transfer_after(FILE_BYTES // 2)
        up = await timed(ours.call("import_artifact", source="large.bin"))
        assert ("upload", 0) in colab.requests
        await ours.call("run_shell", command="cp large.bin copy.bin")
        colab.cut_transfer_after(FILE_BYTES // 2)
        down = await timed(ours.call("close_workspace"))
        assert ("download", 206) in colab.requests
        (copy,) = ours.home.glob("workspaces/transfer-*/files/copy.bin")
        assert sha256(copy) == sha256(work / "large.bin")
        return up / 1000, down / 1000, peak_memory(ours.daemon_pid)


async def measure_remote(work, batches):
    user = work.parent / "user"
    with Colab(work.parent / "colab") as colab:
        colab.sign_in(user)
        variables = {**colab.env, "HOME": str(user)}
        far, near = await warm_cell(work, variables, 20 * batches)
        cli = OfficialCli(colab, user)
        cli.call("new")
        theirs = statistics.median([cli.time_to_result() for _ in range(batches + 1)][1:])
        cli.call("stop")
        up, down, peak = await round_trip(work, colab, variables)
    return [
        ["On the Colab emulator", "Measured", "Of a local cell", "Target"],
        ["A warm local cell, ms", f"{near:.1f}", "", ""],
        ["A warm cell on Colab, ms", f"{far:.1f}", f"{far / near:.2f}", verdict(far / near, 2)],
        ["`colab exec`, to its result, ms", f"{theirs:,.0f}", f"{theirs / near:.0f}", ""],
        ["500 MB up across a cut connection, s", f"{up:.1f}", "", ""],
        ["The same down, with the release, s", f"{down:.1f}", "", ""],
        ["  and the daemon's peak MB", f"{peak:.0f}", "", verdict(peak, 250)],
    ]
