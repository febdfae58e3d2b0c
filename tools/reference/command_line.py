"""docs/commands.md. The parser's actions are read, since its own help depends on the terminal and on Python."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from tf_runtime.__main__ import parser as runtime_parser
from tools.reference.definitions import Undescribed
from tools.reference.markdown import anchor, code, page, table
from torch2pb.cli import parser

_INTRODUCTION = """
`torch2pb COMMAND --help` shows the same. `python -m torch2pb` is the same program, and so, in a clone, is
`python convert.py` for `torch2pb convert`. A list has commas and no spaces. Results go to standard output, and
progress, notes and [errors](troubleshooting.md) to standard error.
"""
_EXIT_STATUSES = [
    ["0", "Done."],
    ["1", "Verification or a comparison failed."],
    ["2", "Bad input: a file, an option or a model that cannot be used."],
    ["3", "A bug in torch2pb, with its traceback."],
    ["130", "Interrupted."],
]
_VARIABLES = [
    ["`TORCH2PB_CACHE`", "The folder for decoded images and installed tools; by default `~/.cache/torch2pb` on Linux."],
    ["`TORCH2PB_TIMEOUT`", "The seconds that TensorFlow may take over one request; by default 600."],
    ["`TORCH2PB_VERBOSE`", "If set, the same as `--verbose`, in Python too."],
]


def commands_page() -> str:
    found = [*_commands_of(parser()), *_commands_of(runtime_parser())]
    commands = {command.prog.removeprefix("torch2pb "): command for command in found}
    overview = [[f"[`{name}`](#{anchor(name)})", command.description] for name, command in commands.items()]
    blocks = [_INTRODUCTION, table(["Command", "What it does"], overview)]
    for name, command in commands.items():
        blocks += [f"## {name}", _usage(command), command.description, *_tables(command)]
    blocks += ["## Exit status", table(["Status", "Meaning"], _EXIT_STATUSES)]
    blocks += ["## Environment", table(["Variable", "Meaning"], _VARIABLES)]
    return page("Command line reference", blocks)


def _commands_of(command: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """Those that have no commands under them."""
    choosers = [action for action in command._actions if isinstance(action, argparse._SubParsersAction)]
    if not choosers:
        yield command
    for chooser in choosers:
        for each in chooser.choices.values():
            yield from _commands_of(each)


def _usage(command: argparse.ArgumentParser) -> str:
    positional = [action for action in command._actions if not action.option_strings]
    required = [action for action in command._actions if action.option_strings and action.required]
    has_more = any(action.option_strings and not action.required for action in command._actions[1:])  # after --help
    return code([command.prog, *map(_spelt, [*positional, *required]), *["[options]"] * has_more])


def _tables(command: argparse.ArgumentParser) -> Iterator[str]:
    """First the options that have no heading, and then those of each."""
    positional, general, *groups = command._action_groups
    general_actions = [action for action in general._group_actions if action.dest != "help"]
    general_actions.sort(key=lambda action: action.dest in ("json", "verbose"))  # the usual ones come last
    yield table(["Argument", "Meaning"], map(_row, [*positional._group_actions, *general_actions]))
    for group in groups:
        yield table([_capitalised(group.title), "Meaning"], map(_row, group._group_actions))


def _row(action: argparse.Action) -> list[str]:
    if not action.help:
        raise Undescribed(f"{_spelt(action)} has no help")
    return [f"`{_spelt(action)}`", _capitalised(action.help % vars(action)) + "."]


def _spelt(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    values = {None: [value], 0: [], "?": [f"[{value}]"], "+": [f"{value}..."]}[action.nargs]
    return " ".join([*action.option_strings, *values])


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
