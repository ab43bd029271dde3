"""`--each` calls a command once for each file, and prints what they all gave."""

import json
from collections.abc import Callable, Collection
from typing import Any

from bigseg.cli.arguments import collecting, show, take
from bigseg.io.locations import folder_at
from bigseg.runtime.execution import Execution
from bigseg.runtime.plan import Plan
from bigseg.workflows.many_files.calls import listed_among, parts_folder
from bigseg.workflows.many_files.outcomes import FilesFailed, Outcomes
from bigseg.workflows.many_files.running import Operation, Preparation, run_each


def run_command(
    name: str,
    command: Callable[..., None],
    keywords: Collection[str],
    positional: dict[str, Any],
    options: dict[str, Any],
    prepare: Preparation | None,
) -> None:
    def call(**arguments: Any) -> Any:
        with collecting() as said:
            command(**arguments)
        if arguments.get("dry_run"):
            return said[-1].result
        return {"facts": said[-1].facts, "text": said[-1].text}

    as_json = options.pop("as_json", False)
    execution = take(Execution, options)
    operation = Operation(name, call, keywords, prepare, has_plain_results=True)
    try:
        result = run_each(operation, positional | options, listed_among(positional), execution)
    except FilesFailed as error:
        _print(error.outcomes, as_json)
        raise
    if isinstance(result, Plan):
        show(result, as_json)
    else:
        _print(result, as_json)


def _plain(facts: dict[str, Any], tables: list[str]) -> dict[str, Any]:
    """A file's hidden part of a shared table goes by the name of that table."""
    if "written" not in facts:
        return facts
    names = {parts_folder(table): table for table in tables}
    return facts | {"written": [names.get(folder_at(path).parent, path) for path in facts["written"]]}


def _print(outcomes: Outcomes, as_json: bool) -> None:
    if as_json:
        files = {title: said and _plain(said["facts"], outcomes.tables) for title, said in outcomes.results.items()}
        facts = {"files": files, "skipped": outcomes.skipped, "failed": outcomes.failures, "tables": outcomes.tables}
        print(json.dumps(facts))
        return
    texts = [f"{title}\n{said['text']}" for title, said in outcomes.results.items() if said and said["text"]]
    if texts:
        print("\n\n".join(texts))
