"""What all commands share."""

import os

import numpy as np
import pytest
import tifffile
from support import cli
from support.commands import subcommands_of

from bigseg.cli.building import build
from bigseg.cli.main import COMMANDS, app
from bigseg.errors import BigsegError
from bigseg.filters.registry import FILTERS
from bigseg.methods.registry import METHODS


@pytest.fixture(autouse=True)
def _image():
    tifffile.imwrite("in.tif", np.ones((5, 20, 20), "u1"))


def test_signs_are_spelled_out_where_the_output_is_ascii():
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = cli("info", "in.tif", "--voxel-size", "2,1,1", env=ascii_only)
    assert "5 x 20 x 20" in result.stdout
    assert "2 x 1 x 1 um" in result.stdout


@pytest.mark.parametrize("place", [1, 4])
def test_quiet_may_follow_the_subcommand(place):
    arguments = ["filter", "median", "in.tif", "out.zarr", "--voxel-size", "1,1,1"]
    arguments.insert(place, "--quiet")
    assert cli(*arguments).stderr == ""
    assert os.path.isdir("out.zarr")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_quiet(name):
    command = build(name, *COMMANDS[name])
    for each in (command, *subcommands_of(command)):
        assert ["--quiet"] in [parameter.opts for parameter in each.params]


def test_an_option_that_takes_one_value_is_not_given_two():
    with pytest.raises(BigsegError, match="--channel is given 2 times"):
        app(["info", "in.tif", "--channel", "0", "--channel=1"], standalone_mode=False)


@pytest.mark.parametrize("catalogue", [METHODS, FILTERS], ids=["methods", "filters"])
def test_each_class_is_listed_under_its_own_name(catalogue):
    assert [catalogue.find(name).name for name in catalogue.own] == list(catalogue.own)


@pytest.mark.parametrize(("words", "meant"), [(["segmnet"], "segment"), (["segment", "cels"], "cells")])
def test_a_misspelt_command_gets_a_suggestion(words, meant):
    with pytest.raises(Exception, match=f"Did you mean '{meant}'"):
        app(words, standalone_mode=False)
