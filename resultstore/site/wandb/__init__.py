"""What `import wandb` finds under `resultstore run`. It puts the stand-in in its own place."""

import sys

try:
    from resultstore.integrations.wandb import modules
except ModuleNotFoundError as error:
    if error.name != "resultstore":
        raise
    # Libraries catch an ImportError, and would train without logging.
    raise RuntimeError(
        f"`resultstore run` cannot store what wandb is given, as {sys.executable} has no resultstore. Install it there."
    ) from None

modules.register()
