"""PyTorch's objects in a config: their arguments tell configs apart, and their state does not."""

import pytest
import torch
from torch.optim import lr_scheduler as schedulers

from resultstore.core.values import plain_config


def optimizer():
    return torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1, momentum=0.9)


MAKERS = [
    lambda n: schedulers.StepLR(optimizer(), step_size=n),
    lambda n: schedulers.StepLR(optimizer(), 2, gamma=n / 10),
    lambda n: schedulers.MultiStepLR(optimizer(), [1, n]),
    lambda n: schedulers.CosineAnnealingLR(optimizer(), T_max=n),
    lambda n: schedulers.LambdaLR(optimizer(), lambda step: n**-step),
    lambda n: schedulers.OneCycleLR(optimizer(), max_lr=n, total_steps=100),
    lambda n: schedulers.OneCycleLR(optimizer(), 1, total_steps=100, pct_start=n / 10),
    lambda n: schedulers.ReduceLROnPlateau(optimizer(), patience=n),
    lambda n: schedulers.ChainedScheduler([schedulers.StepLR(optimizer(), n)]),
    lambda n: torch.nn.CrossEntropyLoss(label_smoothing=n / 10),
    lambda n: torch.utils.data.DataLoader(range(10), batch_size=n),
]


@pytest.mark.parametrize("make", MAKERS)
def test_other_arguments_make_another_config_and_training_does_not(make):
    used = make(2)
    for _ in range(5) if hasattr(used, "step") else ():
        used.optimizer.step()
        used.step(*[1.0] * isinstance(used, schedulers.ReduceLROnPlateau))
    assert plain_config({"it": used}) == plain_config({"it": make(2)}) != plain_config({"it": make(3)})


@pytest.mark.parametrize(
    "make", [optimizer, lambda: torch.nn.Linear(2, 3), lambda: torch.nn.Dropout(0.2), torch.nn.MSELoss]
)
def test_object_whose_text_shows_its_arguments_stays_that_text(make):
    assert plain_config({"it": make()}) == {"it": str(make())}


def test_config_with_another_schedule_gets_a_trial_of_its_own(store, log):
    log("a", [{"acc": 1}], {"schedule": MAKERS[0](2)})
    with pytest.warns(UserWarning, match="another config"):
        log("a", [{"acc": 2}], {"schedule": MAKERS[0](3)})
    assert store.trials()[["config/schedule/step_size", "acc"]].values.tolist() == [[2, 1], [3, 2]]
