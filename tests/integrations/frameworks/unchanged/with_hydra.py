import hydra
import wandb
from tensorboardX import SummaryWriter


@hydra.main(version_base=None)
def main(config):
    if config.logger == "wandb":
        wandb.init(project="p", name=f"x{config.x}", reinit=True).log({"x": config.x})
    else:
        SummaryWriter(f"p/x{config.x}").add_scalar("x", config.x)
    print(1 / config.x)


if __name__ == "__main__":
    main()
