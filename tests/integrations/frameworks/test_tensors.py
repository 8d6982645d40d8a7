"""PyTorch's tensors, logged directly."""

import torch

from tests.support import exact


def test_tensors_become_numbers_and_lists(log, store):
    loss = torch.tensor(0.25, dtype=torch.bfloat16, requires_grad=True) * 2
    log("a", [{"loss": loss, "n": torch.tensor([3]), "ok": torch.tensor(True), "row": loss * torch.ones(2)}])
    assert exact(list(store.results("a"))) == exact([{"loss": 0.5, "n": 3, "ok": True, "row": [0.5, 0.5]}])
