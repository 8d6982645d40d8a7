import numpy as np
import torch
from accelerate import Accelerator

torch.manual_seed(0)
accelerator = Accelerator(log_with="wandb", cpu=True)
accelerator.init_trackers("p", {"lr": 0.1}, {"wandb": {"name": "a"}})
model = torch.nn.Linear(2, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
for step in range(0, 30, 10):
    accelerator.backward(loss := model(torch.ones(2)).square().sum())
    optimizer.step()
    accelerator.log({"loss": loss.item(), "processes": accelerator.num_processes}, step)
if accelerator.is_main_process:
    accelerator.get_tracker("wandb").log_images({"pictures": [np.zeros((2, 2, 3), np.uint8)]}, step=20)
    accelerator.get_tracker("wandb").log_table("table", ["x"], [[1]], step=20)
accelerator.end_training()
