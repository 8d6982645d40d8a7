from datasets import Dataset
from tiny_lm import ARGUMENTS, model, tokenizer
from trl import GRPOConfig, GRPOTrainer


def count_a(completions, **_):
    return [float(text.count("a")) for text in completions]


config = GRPOConfig(**ARGUMENTS, num_generations=2, max_completion_length=4, log_completions=True)
prompts = Dataset.from_dict({"prompt": ["a b", "c d", "e f", "g h"]})
GRPOTrainer(model, count_a, config, prompts, processing_class=tokenizer).train()
