"""PyTorch's tensors, logged directly."""

import numpy as np
import pytest
import torch

from resultstore import Audio, Histogram, Image, Table, Video
from tests.support import exact


def test_tensors_become_numbers_and_lists(log, store):
    loss = torch.tensor(0.25, dtype=torch.bfloat16, requires_grad=True) * 2
    log("a", [{"loss": loss, "n": torch.tensor([3]), "ok": torch.tensor(True), "row": loss * torch.ones(2)}])
    assert exact(list(store.results("a"))) == exact([{"loss": 0.5, "n": 3, "ok": True, "row": [0.5, 0.5]}])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_rich_values_take_tensors_that_need_gradients(dtype):
    array = np.random.default_rng(0).integers(0, 5, (2, 3, 4, 4)) / 4
    tensor = torch.tensor(array, dtype=dtype, requires_grad=True)
    # With a width of 4, only its being a tensor says that the channels come first.
    assert Image(tensor[0], torch.tensor(7)) == Image(array[0].transpose(1, 2, 0), "7")
    assert Video(tensor) == Video(list(tensor)) == Video(array.transpose(0, 2, 3, 1))
    assert Histogram(tensor) == Histogram(tensor.to_sparse()) == Histogram(array)
    assert Audio(tensor.reshape(2, -1), 8000) == Audio(array.reshape(2, -1), 8000)
    assert Table(tensor[0, 0]) == Table(list(map(list, tensor[0, 0]))) == Table(array[0, 0])
