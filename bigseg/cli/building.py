"""Makes a command of a function in `cli.commands`."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from bigseg.docstrings import description
from bigseg.errors import BigsegError
from bigseg.log import log

if TYPE_CHECKING:
    from bigseg.catalogue import Catalogue

Quiet = Annotated[bool, typer.Option("--quiet", help="Print only results, warnings and errors.")]
_PAIRS = ("--pair", "--validate")


class Group(NamedTuple):
    """A command with subcommands. `add(group, kind)` adds that of a class among the `kinds` or in the catalogue."""

    add: Callable[..., None]
    kinds: Sequence[Any] = ()
    catalogue: "Catalogue | None" = None


def build(name: str, module: str, text: str) -> Any:
    """The command or the group that `module` defines under `name`, with underscores for dashes."""
    defined = getattr(import_module(f"bigseg.cli.commands.{module}"), name.replace("-", "_"))
    if not isinstance(defined, Group):
        return _command(lambda app: app.command(name, help=text)(defined))
    app = typer.Typer(
        name=name, cls=_Subcommands, help=text, add_completion=False, rich_markup_mode=None, no_args_is_help=True
    )
    app.callback()(quieten)
    group: Any = typer.main.get_command(app)
    group.defined = defined
    if defined.catalogue:
        group.commands = dict.fromkeys(defined.catalogue.own)  # The names are enough to list them, and to suggest one.
    for kind in defined.kinds:
        group.add_command(_command(defined.add, kind))
    return group


def _command(add: Callable[..., Any], *arguments: Any) -> Any:
    """The one command that `add(app, *arguments)` registers."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    add(app, *arguments)
    [command] = app.registered_commands
    assert command.callback
    command.cls = _Command
    command.callback = _taking_quiet(command.callback)
    command.help = description(command.help)
    return typer.main.get_command(app)


def quieten(quiet: Quiet = False) -> None:
    if quiet:
        log.setLevel("WARNING")


def _taking_quiet(command: Callable[..., None]) -> Callable[..., None]:
    def call(quiet: bool, **values: Any) -> None:
        quieten(quiet)
        command(**values)

    parameters = [*inspect.signature(command).parameters.values(), *inspect.signature(quieten).parameters.values()]
    return signed(call, parameters, like=command)


def signed(call: Callable[..., None], parameters: list[inspect.Parameter], like: Any) -> Callable[..., None]:
    """`call`, as Typer is to see it: with these parameters, and the name and the help of `like`."""
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    vars(call).update(__signature__=signature)
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    call.__name__ = like.__name__
    call.__doc__ = like.__doc__
    return call


class _Subcommands(TyperGroup):
    """A catalogue's subcommand is imported only when it is needed, so it can neither slow down nor break the others."""

    defined: Group

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        catalogue = self.defined.catalogue
        if not catalogue:
            return self.commands.get(cmd_name)
        if not (kind := catalogue.find(cmd_name)):
            return None
        try:
            return _command(self.defined.add, kind)
        except ValueError as error:  # Such as an option that has the name of one of the command's own.
            raise catalogue.unusable(cmd_name, str(error)) from error

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        super().format_commands(ctx, formatter)
        if self.defined.catalogue and (packages := self.defined.catalogue.packages()):
            with formatter.section("Commands of other packages"):
                formatter.write_dl([(name, f"From {package}.") for name, package in packages.items()])


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = _with_pairs_spelled_out(args)
        parsed: Any = self.make_parser(ctx).parse_args(list(args))
        values, extra, given = parsed
        if extra and values.get("each"):
            raise BigsegError("There are too many paths. With --each, put a glob in quotes, as in 'raw/*.tif'.")
        # Typer would keep the last value and drop the others without a word.
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or option.is_flag):
                raise BigsegError(f"{option.opts[0]} is given {count} times, but takes one value.")
        return super().parse_args(ctx, args)


def _with_pairs_spelled_out(args: list[str]) -> list[str]:
    """Typer has no lists of tuples, so `--pair A B` reaches the command as two entries of a list."""
    spelled = list(args)
    for at in reversed([at for at, word in enumerate(args) if word in _PAIRS]):
        if sum(not word.startswith("--") for word in args[at + 1 : at + 3]) < 2:
            raise BigsegError(f"{args[at]} takes an image and its labels.")
        spelled.insert(at + 2, args[at])
    return spelled
