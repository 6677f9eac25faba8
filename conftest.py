"""What all tests share: seeded hypothesis and one thread."""

import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=10, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
