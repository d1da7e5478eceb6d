"""What has been released stays: `interface.txt` only ever gains names."""

import inspect
from pathlib import Path

import torch
import typer

import everyclass
from everyclass.cli import app
from everyclass.settings import ReadOptions

RELEASED = Path(__file__).with_name("interface.txt")
COMMANDS = typer.main.get_command(app).commands


def arguments(function):
    """Those that can be given by position carry it."""
    parameters = inspect.signature(function).parameters.values()
    return [
        f"{place}:{one.name}" if one.kind is one.POSITIONAL_OR_KEYWORD else one.name
        for place, one in enumerate(one for one in parameters if one.name != "self")
    ]


def interface():
    found = {
        f"everyclass {name}": [flag for one in command.params for flag in one.opts]
        + [flag for one in command.params for flag in one.secondary_opts]
        for name, command in COMMANDS.items()
    }
    names = {name: getattr(everyclass, name) for name in everyclass.__all__}
    names |= {f"nn.{name}": getattr(everyclass.nn, name) for name in everyclass.nn.__all__}
    for name, value in names.items():
        found[name] = [] if name in ("InputError", "Model") else arguments(value)
        for member, own in vars(value).items() if inspect.isclass(value) else ():
            is_ours = inspect.isfunction(own) or isinstance(own, property)
            if is_ours and not member.startswith("_"):
                found[f"{name}.{member}"] = arguments(own) if callable(own) else []
    return {(name, word) for name, words in found.items() for word in ["", *words]}


def released():
    lines = (line.partition(" = ") for line in RELEASED.read_text().splitlines())
    return {(name, word) for name, _, words in lines for word in ["", *words.split()]}


def test_nothing_released_is_gone_or_has_moved():
    assert released() - interface() == set()


def test_nothing_becomes_public_by_accident():
    assert interface() - released() == set()


def test_python_takes_the_flags_of_fit():
    flags = {one.opts[0].lstrip("-").replace("-", "_") for one in COMMANDS["fit"].params}
    keywords = {*inspect.signature(everyclass.fit).parameters, *vars(ReadOptions())}
    assert flags - keywords == {"out", "overwrite", "json", "strict"}
    assert keywords - flags == {"checkpoint", "history", "progress", "reading"}


def test_a_released_state_of_the_loss_loads():
    worst, counts, pace, last_move = [0.25, 0.75], [1, 0, 0, 1], [1, 1], [0, 0]
    state = torch.tensor([*worst, *counts, *pace, *last_move], dtype=torch.float64)
    loss = everyclass.nn.CSSTLoss("min-recall", [3, 1])
    loss.load_state_dict({"_steered._extra_state": state})
    assert loss.multipliers.tolist() == worst
