"""Notes go through `logging`, and a message names an option as its reader would write it."""

import ast
import re
from pathlib import Path

import pytest

import timlet
from tests.support import python
from timlet.cli import AREAS, main
from timlet.cli.spelling import CommandLine
from timlet.support.messages import command, either, in_recipe, option, spelled_by

PACKAGE = Path(timlet.__file__).parent
COMMANDS = "|".join(name for names in AREAS.values() for name in names)
SHELL_WORDS = re.compile(rf"(?<![\w(-])--([a-z][a-z-]*|$)|`timlet ({COMMANDS})\b")
NOT_ADVICE = {
    "ranks/mpi.py": {"--bind-to", "--mpi"},  # the launchers' options
    "deploy/nnom/header.py": {"`timlet compare"},  # a comment in C
    "dumps/charts.py": {"--"},  # a dashed line
}


def shell_words(source):
    """The dashed options and the commands in a module's strings, apart from its docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return {found[0] for text in texts if isinstance(text, str) for found in SHELL_WORDS.finditer(text)}


def spelled_on_import(node):
    """The calls of `option` and its like that are in no function, and so would keep Python's spelling."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("option", "command", "either"):
        yield ast.unparse(node)
    elif not isinstance(node, ast.FunctionDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from spelled_on_import(child)


def test_only_the_command_line_spells_options_with_dashes():
    assert shell_words('"""--a"""\nsay(f"--{key} or --b, `timlet train`")') == {"--", "--b", "`timlet train"}
    found = {}
    for path in PACKAGE.rglob("*.py"):
        name, source = path.relative_to(PACKAGE).as_posix(), path.read_text()
        if not name.startswith("cli/"):
            found[name] = [*shell_words(source) - NOT_ADVICE.get(name, set()), *spelled_on_import(ast.parse(source))]
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize(
    ("make", "in_python", "in_shell"),
    [
        (lambda: option("start_from"), "start_from=", "--start-from"),
        (lambda: option("force", True), "force=True", "--force"),
        (lambda: option("header", False), "header=False", "--no-header"),
        (lambda: option("to", "nnom"), "to='nnom'", "--to nnom"),
        (lambda: option("which", "best"), "which='best'", "--best"),
        (lambda: option("frozen", []), "frozen=[]", "--unfreeze"),
        (lambda: option("changes", {"plateau": None}), "changes={'plateau': None}", "--set plateau=none"),
        (lambda: command("import_model"), "timlet.import_model()", "`timlet import`"),
        (
            lambda: command("resume", "a b", epochs=1),
            "timlet.resume('a b', epochs=1)",
            "`timlet resume 'a b' --epochs 1`",
        ),
        (lambda: either(python="this", shell="that"), "this", "that"),
    ],
)
def test_spellings(make, in_python, in_shell):
    with spelled_by(CommandLine()):
        assert make() == in_shell
    assert make() == in_python


def test_a_recipe_has_keys():
    with in_recipe({"decimal": "data"}):
        assert (option("decimal", ","), option("force")) == ('`decimal = ","` in [data]', "force=")


def test_one_mistake_is_told_in_the_words_of_each_caller(tmp_path, capsys):
    recipe = tmp_path / "r.toml"
    recipe.write_text('[data]\nsource = "digits"\nlabel = "a"\n[[layer]]\ntype = "relu"\n')
    with pytest.raises(timlet.TimletError, match=r"choose with label=$"):
        timlet.datasets.load("digits", label="a")
    with pytest.raises(timlet.TimletError, match=r"choose with `label` in \[data\]$"):
        timlet.train(recipe, out=tmp_path / "run")
    assert main(["train", str(recipe), "--out", str(tmp_path / "run")]) == 2
    assert capsys.readouterr().err.endswith("choose with --label\n")


@pytest.mark.parametrize(
    ("setup", "out", "err"),
    [
        ("", "", "5%\nan epoch\n"),
        ("logging.basicConfig()", "", "WARNING:timlet:5%\nINFO:timlet:an epoch\n"),
        ("logging.basicConfig(level='ERROR')", "", ""),
        ("logging.getLogger('timlet').setLevel('WARNING')", "", "5%\n"),
        ("logging.getLogger('timlet').setLevel('ERROR')", "", ""),
        ("logging.getLogger('timlet').addHandler(logging.StreamHandler(sys.stdout))", "5%\nan epoch\n", ""),
        ("logging.basicConfig(); sys.stderr.close()", "", ""),
    ],
)
def test_a_script_chooses_where_notes_go(setup, out, err):
    script = f"import logging, sys\nfrom timlet.support.messages import say\n{setup}\n"
    assert python("-c", script + "say('5%'); say('an epoch', is_progress=True)")[:2] == (out, err)


def test_the_version_imports_no_command():
    script = "import sys, timlet.cli\ntry: timlet.cli.main(['--version'])\n"
    assert python("-c", script + "finally: print('timlet.layers' in sys.modules)")[0].splitlines()[1:] == ["False"]


def test_the_commands_that_read_files_do_not_import_logging():
    assert python("-c", "import sys, timlet.cli.reading; print('logging' in sys.modules)")[0] == "False\n"
