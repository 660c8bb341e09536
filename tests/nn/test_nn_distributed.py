"""Two processes under DistributedDataParallel train as one process does on the joined batch."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import torch

import recurra

# Rows of the batch for each rank: uneven, so each weighs its loss by its share.
SHARDS = (slice(0, 5), slice(5, 8))
ROWS = 8


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm = torch.nn.LSTM(4, 10, 2, batch_first=True, bidirectional=True)
        self.gru = torch.nn.GRU(20, 3, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


def train(net, rows, weight):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5, momentum=0.9)
    data = torch.Generator().manual_seed(1)
    for _ in range(5):
        x, target = (torch.randn(ROWS, 6, width, generator=data)[rows] for width in (4, 3))
        optimizer.zero_grad()
        (weight * torch.nn.functional.mse_loss(net(x), target)).backward()
        optimizer.step()
    return net


def run_rank(rank, folder):
    torch.distributed.init_process_group(
        "gloo", (folder / "meeting").as_uri(), timedelta(seconds=120), len(SHARDS), rank
    )
    net = torch.nn.parallel.DistributedDataParallel(recurra.nn.convert(Net()))
    rows = SHARDS[rank]
    train(net, rows, len(SHARDS) * (rows.stop - rows.start) / ROWS)
    torch.save(net.module.state_dict(), folder / f"{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_two_ranks_match_one_pytorch_process(tmp_path):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, __file__, rank, tmp_path], env=env) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    wanted = train(Net(), slice(None), 1).state_dict()
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), wanted, rtol=0, atol=1e-5)


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), Path(sys.argv[2]))
