"""`interface.txt` is today's public interface, so that no change of it goes unnoticed.

After a change that is meant, `python tests/test_interface.py` writes it again.
"""

import inspect
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import everyclass
from everyclass.cli import app
from everyclass.settings import DataSettings, GoalSettings, Reading, ReadOptions, Settings

LISTED = Path(__file__).with_name("interface.txt")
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
        for key, member in vars(value).items() if inspect.isclass(value) else ():
            is_ours = inspect.isfunction(member) or isinstance(member, property)
            if is_ours and not key.startswith("_"):
                found[f"{name}.{key}"] = arguments(member) if callable(member) else []
    lines = (f"{name} = {' '.join(sorted(words))}" for name, words in sorted(found.items()))
    return [line.removesuffix(" = ") for line in lines]


def test_the_interface_is_the_listed_one():
    assert interface() == LISTED.read_text().splitlines()


def test_python_takes_the_flags_of_fit():
    flags = {one.opts[0].lstrip("-").replace("-", "_") for one in COMMANDS["fit"].params}
    keywords = {*inspect.signature(everyclass.fit).parameters, *Reading.__annotations__}
    assert flags - keywords == {"out", "overwrite", "json", "strict"}
    assert keywords - flags == {"checkpoint", "history", "progress", "reading"}
    assert Reading.__annotations__.keys() == ReadOptions.declarations().keys()


@pytest.mark.parametrize(
    ("function", "groups"),
    [
        (everyclass.fit, [DataSettings, GoalSettings, Settings]),
        (everyclass.Model.tune, [GoalSettings]),
    ],
)
def test_each_setting_is_a_keyword_with_its_declared_default(function, groups):
    declared = {one.name: one.default for group in groups for one in fields(group)}
    parameters = inspect.signature(function).parameters
    assert {name: parameters[name].default for name in declared} == declared


def test_a_misspelled_keyword_gets_the_nearest():
    with pytest.raises(everyclass.InputError, match="Did you mean 'objective'"):
        everyclass.fit("data.csv", objectve="accuracy")


def test_a_released_state_of_the_loss_loads():
    import torch

    worst, counts, pace, last_move = [0.25, 0.75], [1, 0, 0, 1], [1, 1], [0, 0]
    state = torch.tensor([*worst, *counts, *pace, *last_move], dtype=torch.float64)
    loss = everyclass.nn.CSSTLoss("min-recall", [3, 1])
    loss.load_state_dict({"_steered._extra_state": state})
    assert loss.multipliers.tolist() == worst


if __name__ == "__main__":
    LISTED.write_text("\n".join(interface()) + "\n")
