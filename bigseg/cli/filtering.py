"""Filters as the value of an option: a name and its options in one text, such as "background --radius 20"."""

import shlex
from typing import Annotated, Any

import typer

from bigseg.errors import BigsegError
from bigseg.filters.base import Filter
from bigseg.filters.registry import FILTERS
from bigseg.options import BadOption
from bigseg.wording import flag


def _parse_filter(text: str) -> Filter:
    try:
        name, *words = shlex.split(text) or [""]
        kind = _filter_named(name)
        return kind(**_parse_options(kind, words))
    except BadOption as error:
        raise typer.BadParameter(f'in "{text}": {error.with_flag()}') from None
    except ValueError as error:
        raise typer.BadParameter(f'in "{text}": {error}') from None


def _filter_named(name: str) -> type[Filter]:
    if kind := FILTERS.find(name):
        return kind
    raise BigsegError(f"Begin with one of {', '.join(FILTERS.names())}.")


def _parse_options(kind: type[Filter], words: list[str]) -> dict[str, Any]:
    names = {flag(name): name for name, field in kind.model_fields.items() if not field.exclude}
    options: dict[str, Any] = {}
    while words:
        given, has_value, value = words.pop(0).partition("=")
        if given not in names:
            raise BigsegError(f"There is no option {given}. Choose from: {', '.join(names)}.")
        if names[given] in options:
            raise BigsegError(f"{given} is given twice, but takes one value.")
        if has_value:
            options[names[given]] = value
        elif kind.model_fields[names[given]].annotation is bool:
            options[names[given]] = True
        elif words:
            options[names[given]] = words.pop(0)
        else:
            raise BigsegError(f"{given} needs a value.")
    return options


def _option(name: str, text: str) -> Any:
    return typer.Option(name, metavar='"NAME [OPTIONS]"', parser=_parse_filter, help=text)


_EXAMPLE = 'such as "background --radius 20". Repeat it for a chain.'
Before = Annotated[list[Filter] | None, _option("--filter", f"Filter the image as it is read, {_EXAMPLE}")]
Then = Annotated[list[Filter] | None, _option("--then", f"A filter to apply next, {_EXAMPLE}")]
