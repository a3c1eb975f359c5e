"""Sums a number from each task of a gang. At the first start one task fails, after all have met."""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo", init_method="env://")
if os.environ["HEDDLE_GANG_RESTARTS"] == "0" and dist.get_rank() == 1:
    sys.exit("this task fails on purpose")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print("sum", total.item())
dist.destroy_process_group()
