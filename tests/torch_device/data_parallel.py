"""One rank of DDP, whose result must be that of one process on the whole batch. The argument is torch's device."""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn

import ruda_torch

device = sys.argv[1]
if device == "ruda":
    ruda_torch.enable()
dist.init_process_group("ruda")
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
alone, x, y = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 2)), torch.randn(8, 6), torch.randn(8, 2)
shared = copy.deepcopy(alone).to(device)
# DDP must replace this with rank 0's.
shared[0].bias.data += rank
for model, given, wanted in [
    (alone, x, y),
    (nn.parallel.DistributedDataParallel(shared), x[rank::size].to(device), y[rank::size].to(device)),
]:
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(given), wanted).backward()
        optimizer.step()
torch.testing.assert_close(shared.state_dict(), alone.state_dict(), check_device=False)

mine = torch.arange(size, device=device) + 10 * rank
dist.all_gather_object(names := [None] * size, f"rank {rank}")
assert names == [f"rank {one}" for one in range(size)]
dist.all_gather(parts := [torch.empty_like(mine) for _ in range(size)], mine)
dist.all_to_all_single(column := torch.empty_like(mine), mine)
assert column.tolist() == [10 * one + rank for one in range(size)] == torch.stack(parts)[:, rank].tolist()
dist.reduce_scatter(total := torch.empty_like(mine[0]), list(mine))
assert total == column.sum()
sent = dist.isend(mine, (rank + 1) % size)
dist.recv(column, (rank - 1) % size)
sent.wait()
assert torch.equal(column, parts[rank - 1])
dist.all_reduce(mine, dist.ReduceOp.MAX, dist.new_group())
assert torch.equal(mine, parts[-1])
dist.barrier()
dist.destroy_process_group()
assert not ruda_torch.fallbacks()
print("passed")
