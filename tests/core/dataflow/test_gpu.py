"""Staleness, the cache and the gate with torch on a real GPU. A plain Python is the oracle."""

import importlib.util
import subprocess
import sys

import pytest
from support.dataflow import SLOW, cached, fill, refresh, rewrite

from cellwright.runtimes.local.mounts import gpu_devices

CAN_RUN = bool(gpu_devices() and importlib.util.find_spec("torch"))
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not CAN_RUN, reason="it needs a GPU and torch")]

DRAW = "print('drew', torch.rand(1, device='cuda').item())"
CONVOLVE = """
generator = torch.Generator().manual_seed(0)
images, weights = (torch.randn(64, 64, n, n, generator=generator).cuda() for n in (32, 3))
print('sum', torch.conv2d(images, weights).double().sum().item())
"""


@pytest.fixture(autouse=True)
def workspace(agent):
    agent.finish("open_workspace")


def last_line_of(*sources):
    printed = subprocess.check_output([sys.executable, "-c", "\n".join(sources)], text=True)
    return printed.splitlines()[-1]


def test_an_edited_cell_draws_what_a_clean_run_would(agent):
    seed = "import torch\ntorch.manual_seed(1);"
    fill(agent, seed=seed, draw=DRAW)
    rewrite(agent, "draw", f"# edited\n{DRAW}")
    reply = refresh(agent)
    assert (reply.ran, last_line_of(seed, DRAW) in reply) == (["draw"], True)
    assert agent.finish("run_cells", cells=["seed"]).meta["stale"] == []


@pytest.mark.parametrize(
    ("setting", "use"),
    [
        ("torch.manual_seed(#N);", DRAW),
        ("torch.manual_seed(0)\ntorch.cuda.manual_seed_all(#N)", DRAW),
        ("torch.cuda.manual_seed(#N)", DRAW),
        ("torch.backends.cudnn.allow_tf32 = #N == 1", CONVOLVE),
    ],
    ids=["seed", "both seeds", "the GPU's seed", "precision"],
)
def test_a_result_is_not_taken_from_the_cache_under_another_setting(agent, setting, use):
    first, second = (f"import torch\n{setting}".replace("#N", n) for n in "12")
    assert last_line_of(first, use) in fill(agent, setting=first, use=SLOW + use)
    rewrite(agent, "setting", second)
    assert last_line_of(second, use) in refresh(agent, restart=True)
    rewrite(agent, "setting", first)
    assert last_line_of(first, use) in refresh(agent)


def test_training_comes_from_the_cache_with_its_device_and_random_state(agent):
    cells = {
        "imports": "import torch",
        "data": f"{SLOW}x = torch.arange(64.0, device='cuda').view(8, 8) / 64",
        "train": f"""{SLOW}torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(8, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(20):
    optimizer.zero_grad(); model(x).square().mean().backward(); optimizer.step()""",
        "use": "print(model(x).sum().item(), model[1].weight.device)",
    }
    fill(agent, **cells)
    reply = refresh(agent, restart=True)
    assert (cached(reply), last_line_of(*cells.values()) in reply) == (["data", "train"], True)
    assert "REPRODUCIBLE" in agent.finish("publish_notebook", wait=50)


def test_a_draw_with_no_seed_is_not_cached_and_the_gate_knows_of_it(agent):
    fill(agent, imports="import torch", draw=f"{SLOW}(torch.rand(1, device='cuda') < 2).item()")
    assert cached(refresh(agent, restart=True)) == []
    assert "(1 clean run)" not in agent.finish("publish_notebook", wait=50)


def test_the_advice_works_after_a_failed_assertion_on_the_gpu(agent):
    agent.run("import torch\nx = torch.ones(3, device='cuda')")
    failed = agent.finish("run_code", cell="pick", code="x[torch.tensor([9]).cuda()].item()")
    assert "run_cells(restart=true)" in failed
    rewrite(agent, "pick", "x[torch.tensor([2]).cuda()].item()")
    assert "1.0" in refresh(agent, restart=True)


@pytest.mark.thorough
def test_the_advice_works_when_the_kernel_leaves_the_gate_no_room_on_the_gpu(agent):
    most = "int(torch.cuda.mem_get_info()[1] * 0.6)"
    agent.run(f"import torch\nx = torch.ones({most}, dtype=torch.uint8, device='cuda')\nx[0]")
    rejected = agent.finish("publish_notebook", wait=50)
    assert ('action="restart"' in rejected, "no_hidden_state" in rejected) == (True, False)
    agent.finish("control_kernel", action="restart")
    assert "REPRODUCIBLE" in agent.finish("publish_notebook", wait=50)
