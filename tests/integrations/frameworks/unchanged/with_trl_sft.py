from datasets import Dataset
from tiny_lm import ARGUMENTS, model, tokenizer
from trl import SFTConfig, SFTTrainer

texts = Dataset.from_dict({"text": ["a b c d", "b c d e", "c d e f", "e f g h"]})
SFTTrainer(model, SFTConfig(**ARGUMENTS), train_dataset=texts, processing_class=tokenizer).train()
