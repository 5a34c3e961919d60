"""DistributedDataParallel with two processes, against one."""

import os

import torch
import torch.distributed as dist

from tests.support.compare import error, shapes
from tests.support.networks import EVERY_NETWORK, network

STEPS = [([30, 20], [25, 40, 9]), ([30, 20], []), ([], [35, 12])]  # the cloud sizes on each rank


def loss(model, sizes):
    counts = torch.tensor(sizes, dtype=torch.int64)
    points = torch.cat([torch.zeros(0, 3), *(shapes(1, size, size)[0] for size in sizes)])
    return model(points, torch.repeat_interleave(counts), start=0).sin().sum()


def train(name, wrap, losses):
    torch.manual_seed(0)
    model = network(name)
    wrapped, optimiser, history = wrap(model), torch.optim.SGD(model.parameters(), 1e-4), []
    for step in STEPS:
        optimiser.zero_grad()
        losses(wrapped, step).backward()
        optimiser.step()
        history += [parameter.grad.flatten().clone() for parameter in model.parameters()]
    return torch.cat(history)


def worker(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.path.exists("/sys/class/net/lo") else "lo0"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", world_size=2, rank=rank)
    wrap = torch.nn.parallel.DistributedDataParallel
    results = {name: train(name, wrap, lambda model, step: loss(model, step[rank])) for name in EVERY_NETWORK}
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_ranks_match_one_process_even_when_a_batch_is_empty(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for name, gradients in first.items():
        expected = train(
            name, lambda model: model, lambda model, step: sum(loss(model, part) for part in step if part) / 2
        )
        assert torch.equal(gradients, second[name])
        assert error(gradients, expected) < 1e-4, name
