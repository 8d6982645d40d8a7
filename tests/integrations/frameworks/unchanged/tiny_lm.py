"""A language model, a tokenizer and arguments that train in a moment."""

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, set_seed

WORDS = ["<pad>", "<eos>", "<unk>", *"abcdefgh"]
ARGUMENTS = {
    "output_dir": "out",
    "run_name": "a",
    "report_to": "wandb",
    "use_cpu": True,
    "bf16": False,
    "max_steps": 4,
    "logging_steps": 2,
    "per_device_train_batch_size": 2,
    "save_strategy": "no",
}

set_seed(0)
_words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
_words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=_words, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>")
_sizes = {"vocab_size": len(WORDS), "n_positions": 32, "n_embd": 8, "n_layer": 1, "n_head": 1}
model = GPT2LMHeadModel(GPT2Config(**_sizes, bos_token_id=1, eos_token_id=1, pad_token_id=0))
