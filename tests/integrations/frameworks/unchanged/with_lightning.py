import sys

import lightning
import torch
import wandb
from lightning.pytorch.loggers import WandbLogger


class Model(lightning.LightningModule):
    def __init__(self, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, _):
        self.log("loss", loss := self.layer(batch).square().mean())
        return loss

    def validation_step(self, batch, _):
        self.log("val/loss", self.layer(batch).square().mean())

    def test_step(self, batch, _):
        self.log("test/loss", self.layer(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


if __name__ == "__main__":
    lightning.seed_everything(0)
    data, model = torch.utils.data.DataLoader(torch.randn(8, 2), 2), Model()
    strategy = {"strategy": sys.argv[1], "devices": 2} if sys.argv[1:] else {}
    logger = WandbLogger("a", project="p")
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, log_every_n_steps=1, logger=logger, **strategy)
    trainer.fit(model, data, data)
    trainer.test(model, data)
    logger.log_text("notes", ["text"], [["done"]])
    wandb.finish()
