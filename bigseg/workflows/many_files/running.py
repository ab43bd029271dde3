"""Runs the calls side by side on one cluster, goes on past those that fail, and skips those that are finished."""

import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

from bigseg.errors import BigsegError
from bigseg.io.locations import folder_at
from bigseg.log import log
from bigseg.options import BadOption
from bigseg.runtime.branches import side_by_side
from bigseg.runtime.callbacks import Cancelled
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import is_image_output, keeping_finished
from bigseg.runtime.plan import Plan
from bigseg.runtime.session import Session, session_for
from bigseg.wording import either
from bigseg.workflows.many_files.calls import TABLE_SUFFIXES, Call, make_calls, outputs_among, shared_tables
from bigseg.workflows.many_files.listing import is_template, paths_in
from bigseg.workflows.many_files.outcomes import FilesFailed, Outcomes
from bigseg.workflows.many_files.receipts import Receipt, state_of
from bigseg.workflows.many_files.tables import SharedTable
from bigseg.workflows.messages import about, silently

# Each file that is under way holds scratch space and a few open files.
FILES_AT_A_TIME = 32
_WRITING_FOLDERS = ("chimera", "evaluate", "export", "track")

# It sees all calls before the first runs, and returns further arguments for them.
Preparation = Callable[[list[Call], Session], dict[str, Any]]


@dataclass(frozen=True)
class Operation:
    """A function that takes its arguments by these `keywords`."""

    name: str
    function: Callable[..., Any]
    keywords: Collection[str]
    prepare: Preparation | None = None
    has_plain_results: bool = False  # which JSON can hold, so that a file that is skipped still has its own


class _Outcome(NamedTuple):
    result: Any = None
    is_skipped: bool = False
    failure: str | None = None


def run_each(
    operation: Operation, arguments: dict[str, Any], listed: str, execution: Execution, client: Any = None
) -> Outcomes | Plan:
    """Calls the operation for each of the files that the argument `listed` stands for, or raises `FilesFailed`."""
    _require_own_folders(operation, arguments)
    calls = make_calls(arguments, listed)
    tables = [SharedTable(operation.name, arguments, name, calls) for name in shared_tables(arguments)]
    with session_for(execution, client) as session, ExitStack() as reservations:
        common: dict[str, Any] = {"client": session} if "client" in operation.keywords else {}
        if execution.dry_run:
            return _plan(operation, calls, common)
        for table in tables:
            reservations.enter_context(table.reserved())
        _announce(operation, calls, common, session)
        if operation.prepare:
            common |= operation.prepare(calls, session)
        attempts = [partial(_attempt, call, partial(_resumed, operation, call, common)) for call in calls]
        outcomes = _gathered(calls, side_by_side(attempts, FILES_AT_A_TIME if "client" in common else 1))
        if outcomes.results:
            for table in tables:
                table.write(outcomes.results)
                outcomes.tables.append(table.path)
    if outcomes.failures:
        raise FilesFailed(outcomes)
    log.info(str(outcomes))
    return outcomes


def _require_own_folders(operation: Operation, arguments: dict[str, Any]) -> None:
    """Folders cannot be joined as tables are, whatever they are called."""
    name = operation.name.partition(" ")[0]  # A command's name goes on with its kinds of options.
    if name not in _WRITING_FOLDERS:
        return
    for path in outputs_among(arguments).values():
        if not is_template(path):
            stem = path.rstrip("/")
            stem = os.path.splitext(stem)[0] if stem.lower().endswith(TABLE_SUFFIXES) else stem
            example = either(python="{!r}", command="'{}'").format(f"{stem}/{{name}}")
            raise BigsegError(f"{name} writes a folder for each file. Put {{name}} into it, as in {example}.")


def _plans(operation: Operation, calls: list[Call], common: dict[str, Any]) -> Outcomes:
    def plan(call: Call) -> _Outcome:
        return _Outcome(operation.function(**call.arguments | common | _replacing(operation) | {"dry_run": True}))

    with silently():
        return _gathered(calls, [_attempt(call, partial(plan, call)) for call in calls])


def _plan(operation: Operation, calls: list[Call], common: dict[str, Any]) -> Plan:
    plans = _plans(operation, calls, common)
    if plans.failures:
        raise BigsegError(f"These files cannot be planned:\n{plans.reasons()}")
    each: list[Plan] = sorted(plans.results.values(), key=lambda plan: prod(plan.shape), reverse=True)
    scratch = sorted((plan.scratch_bytes for plan in each), reverse=True)
    return replace(
        reduce(Plan.then, each),
        volumes=len(each),
        blocks=sum(plan.blocks for plan in each),
        scratch_bytes=sum(scratch[:FILES_AT_A_TIME]),
    )


def _announce(operation: Operation, calls: list[Call], common: dict[str, Any], session: Session) -> None:
    """Tells the session how much work is coming, by which it chooses its cluster and scales its progress."""
    if "dry_run" in operation.keywords and "client" in common:
        plans = _plans(operation, list(filter(_looks_undone, calls)), common).results.values()
        session.expect(sum(plan.seconds for plan in plans))


def _looks_undone(call: Call) -> bool:
    are_there = [folder_at(path).exists() for path in call.outputs.values()]
    return not (are_there and all(are_there)) or bool(call.arguments.get("overwrite"))


def _attempt(call: Call, work: Callable[[], _Outcome]) -> _Outcome:
    with about(call.title, {part: f"its part of {table}" for part, table in call.parts.items()}):
        try:
            return work()
        except (Cancelled, BadOption):  # These concern all files.
            raise
        except (BigsegError, OSError) as error:
            reason = str(error)
        except Exception as error:  # A reader that trips over one file must not cost the others their night.
            reason = f"{type(error).__name__}: {error}"
        log.info("Failed; going on with the others.")
    return _Outcome(failure=reason)


def _resumed(operation: Operation, call: Call, common: dict[str, Any]) -> _Outcome:
    """An image has its own record of how it was made. Other outputs get a receipt."""
    outputs = list(call.outputs.values())
    if all(map(is_image_output, outputs)):
        with keeping_finished() as kept:
            result = operation.function(**call.arguments | common)
        return _Outcome(result, is_skipped=bool(outputs) and len(kept) >= len(outputs))

    receipt = Receipt(outputs, [operation.name, call.inputs, list(map(state_of, paths_in(call.inputs)))])
    if receipt.is_finished:
        return _Outcome(receipt.summary, is_skipped=True)
    present = [path for path in outputs if path not in call.parts and folder_at(path).exists()]
    # What a killed call left, and the hidden parts of shared tables, are ours to replace.
    may_replace = receipt.was_interrupted or not present or bool(call.arguments.get("overwrite"))
    if may_replace:
        receipt.begin()
    try:
        result = operation.function(**call.arguments | common | (_replacing(operation) if may_replace else {}))
    except Exception:
        if may_replace and not any(folder_at(path).exists() for path in outputs):
            receipt.remove()
        raise
    receipt.finish(result if operation.has_plain_results else None)
    return _Outcome(result)


def _replacing(operation: Operation) -> dict[str, Any]:
    return {"overwrite": True} if "overwrite" in operation.keywords else {}


def _gathered(calls: list[Call], each: list[_Outcome]) -> Outcomes:
    outcomes = Outcomes()
    for call, outcome in zip(calls, each, strict=True):
        if outcome.failure is not None:
            outcomes.failures[call.title] = outcome.failure
            continue
        outcomes.results[call.title] = outcome.result
        if outcome.is_skipped:
            outcomes.skipped.append(call.title)
    return outcomes
