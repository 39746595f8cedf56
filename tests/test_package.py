"""The package's public names and its version."""

import ast
from pathlib import Path

import pytest

import vibertgrid_d2
from vibertgrid_d2.cli import main


@pytest.mark.parametrize("name", vibertgrid_d2.__all__)
def test_public_name_is_listed_and_documented(name):
    assert name in dir(vibertgrid_d2)
    assert getattr(vibertgrid_d2, name).__doc__


def test_type_checkers_see_the_objects_that_are_imported_at_run_time():
    module = ast.parse(Path(vibertgrid_d2.__file__).read_text())
    (type_checking_block,) = (node for node in module.body if isinstance(node, ast.If))
    static_names = {"InputError": vibertgrid_d2.InputError}

    exec(compile(ast.Module(type_checking_block.body, []), "__init__.py", "exec"), {}, static_names)

    assert static_names == {name: getattr(vibertgrid_d2, name) for name in vibertgrid_d2.__all__}


def test_version_flag_prints_the_latest_changelog_version(capsys):
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text()
    latest_version = changelog.split("\n## ")[1].split()[0]

    with pytest.raises(SystemExit) as exit_info:
        main(["--version"])

    assert exit_info.value.code == 0
    assert capsys.readouterr().out == f"vibertgrid {latest_version}\n"
