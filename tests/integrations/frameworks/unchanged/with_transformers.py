from tiny_lm import ARGUMENTS, model
from transformers import Trainer, TrainingArguments

rows = [{"input_ids": [3 + n, 4, 5], "labels": [3 + n, 4, 5]} for n in range(8)]
both = {"report_to": ["tensorboard", "wandb"], "eval_strategy": "steps", "eval_steps": 2}
trainer = Trainer(model, TrainingArguments(**ARGUMENTS | both), train_dataset=rows, eval_dataset=rows)
trainer.train()
trainer.evaluate()
