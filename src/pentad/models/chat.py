"""Chat templates: the Jinja program with which a model's authors turn a conversation into a prompt."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pentad.errors import ModelError
from pentad.models import files


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which no model saw in training."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _environment() -> jinja2.Environment:
    """With the options and functions of `transformers`. A template is a stranger's code, so it gets a sandbox."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return environment


def _template(model: files.Source, settings: dict[str, Any]) -> str:
    if path := files.find_if_present(model, "chat_template.jinja"):
        try:
            return files.read_bytes(path).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ModelError(f"{path} is not valid UTF-8.") from None
    template = settings.get("chat_template")
    if isinstance(template, list):  # Several, by name.
        template = next((x.get("template") for x in template if isinstance(x, dict) and x.get("name") == "default"), "")
    if not (template and isinstance(template, str)):
        raise ModelError(f"{model} has no chat template, in chat_template.jinja or in tokenizer_config.json.")
    return template


def chat_prompt(model: files.Source, message: str, system: str | None = None) -> str:
    """The text after which the model writes its answer to a user's message."""
    older, newer = (files.find_if_present(model, x) for x in ("special_tokens_map.json", "tokenizer_config.json"))
    settings = files.read_json(older) | files.read_json(newer)
    tokens = {name: x.get("content") if isinstance(x, dict) else x for name, x in settings.items()}
    special = {name: text for name, text in tokens.items() if name.endswith("_token") and isinstance(text, str)}
    turns = [{"role": role, "content": x} for role, x in (("system", system), ("user", message)) if x is not None]
    source = _template(model, settings)
    try:
        template = _environment().from_string(source)
        return template.render(messages=turns, add_generation_prompt=True, tools=None, documents=None, **special)
    except Exception as error:  # A template can raise whatever Python's operators do.
        raise ModelError(f"The chat template of {model} failed: {error}") from None
