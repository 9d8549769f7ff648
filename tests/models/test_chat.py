"""Chat templates give the prompts of `transformers`, and `pentad generate` answers them."""

import json

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from typer.testing import CliRunner

from pentad.cli import app
from pentad.errors import ModelError
from pentad.models.chat import chat_prompt
from support.gpt2 import greedy
from support.pretrained import save_model

TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% if tools is not none %}{% break %}{% endif %}
{{ message.role }} {{ message.content | tojson }}
{% endfor %}
{% if add_generation_prompt %}w9{% endif %}"""


def save_tokenizer(folder, **settings):
    """Like Llama 2's, it starts a text with a token of its own, and drops the space before the first word."""
    words = ["<unk>", "<s>", *(f"▁w{i}" for i in range(2, 257))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    start = {"__type": "AddedToken", "content": "<s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": start} | settings))
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def run(*arguments):
    result = CliRunner().invoke(app, ["generate", *map(str, arguments)], catch_exceptions=False)
    return result.stdout


@pytest.mark.parametrize("place", ["file", "setting", "list"])
def test_the_prompt_is_that_of_transformers(tmp_path, place):
    if place == "file":
        (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    setting = {"file": "older", "setting": TEMPLATE, "list": [{"name": "default", "template": TEMPLATE}]}[place]
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is 1 < 2 {{ é }}?"}]
    theirs = save_tokenizer(tmp_path, chat_template=setting)
    expected = theirs.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    assert chat_prompt(tmp_path, turns[1]["content"], turns[0]["content"]) == expected


@pytest.mark.parametrize(
    "template, message",
    [
        (None, "no chat template"),
        ("{% if %}", "failed"),
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
    ],
)
def test_a_template_that_fails_is_named(tmp_path, template, message):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    with pytest.raises(ModelError, match=message):
        chat_prompt(tmp_path, "Hello")


def test_the_command_continues_a_text_and_answers_a_message(device, tmp_path):
    theirs = save_model(tmp_path, "LlamaForCausalLM", eos_token_id=None)
    tokenizer = save_tokenizer(tmp_path, chat_template="{{ bos_token }}w4 {{ messages[0].content }} w9")
    ids = tokenizer("w5 w6 w7 w8").input_ids
    expected = tokenizer.decode(ids + greedy(theirs, ids, 6), skip_special_tokens=True)
    assert run(tmp_path, "w5 w6 w7 w8", "--max-tokens", 6) == expected + "\n"

    tokens = greedy(theirs, [1, 4, 5, 6, 9], 6)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[3]]}))
    report = json.loads(run(tmp_path, "w5 w6", "--chat", "--max-tokens", 6, "--top-k", 1, "--json"))
    assert report["tokens"] == tokens[: tokens.index(tokens[3]) + 1]


def test_the_command_refuses_a_model_that_cannot_generate(tmp_path):
    save_model(tmp_path, "BertForMaskedLM")
    save_tokenizer(tmp_path)
    with pytest.raises(ModelError, match="does not predict the next token"):
        run(tmp_path, "w5")
