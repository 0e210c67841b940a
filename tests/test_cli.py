"""The command line's own behaviour: start-up imports, and the conversion between keywords and flags."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from seqbench.cli import main, rewrite_keywords
from seqbench.recipe import Overrides


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from seqbench.cli import main; main(['--help'], standalone_mode=False); "
        "assert not {'numpy', 'pydantic', 'torch'} & sys.modules.keys()"
    )
    assert (
        "compare" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.parametrize(
    ("command", "text", "expected"),
    [
        ("compare", "Increase `max_length`.", "Increase `--max-length`."),
        ("compare", "Pass `encoding=cp949` or `quotes=False`.", "Pass `--encoding cp949` or `--no-quotes`."),
        ("compare", "`header=True`, `debug=False`", "`--header`, `debug=False`"),
        ("run", "`set=lstm.layers=2`, `set['lstm.layers']`", "`--set lstm.layers=2`, `--set lstm.layers`"),
        ("run", "`plugins`, `encoding=cp949`, `recipe`, steps", "`--plugin`, `encoding=cp949`, `recipe`, steps"),
        ("new", "`based_on`", "`--from`"),
        ("train", "`set['a']`  1\n`steps`     2", "--set a     1\n--steps     2"),
    ],
)
def test_keywords_are_rewritten_only_to_flags_of_the_command(command, text, expected):
    assert rewrite_keywords(text, main.commands[command]) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--set", "lstm.layer=2"], "error: `--set lstm.layer`: unknown key 'layer'"),
        (["--set", "layers"], "error: `--set layers`: expected KEY=VALUE"),
        (["--seeds", "0"], "error: `--seeds`: "),
        (["--engines", "lstn"], "error: `--engines`: unknown engine 'lstn'"),
    ],
)
def test_invalid_override_is_reported_under_its_flag(arguments, expected):
    result = CliRunner().invoke(main, ["run", "quick", "--dry-run", *arguments])
    assert result.exit_code == 2
    assert result.stderr.startswith(expected)


def test_missing_recipe_key_is_not_reported_as_flag(tmp_path):
    (tmp_path / "recipe.yaml").write_text("tasks: [copy]\n", encoding="utf-8")
    result = CliRunner().invoke(main, ["run", str(tmp_path / "recipe.yaml"), "--dry-run"])
    assert "key 'engines' is missing" in result.stderr


def test_inspect_rewrites_keywords_but_not_data(tmp_path):
    (tmp_path / "data.csv").write_text("text,label\nset `encoding` here,a\nother text,b\n", encoding="utf-8")
    output = CliRunner().invoke(main, ["inspect", str(tmp_path / "data.csv")]).stdout
    assert "  --source  " in output
    assert "set `encoding` here" in output


def test_stored_reproduce_arguments_parse_to_same_overrides():
    settings = {"lstm.layers": (1, 2), "training.clip": None, "decoder_only.mixers": ["attention", "mamba"]}
    arguments = Overrides(["lstm", "gru"], ["copy"], 2, 5, settings).format_arguments()
    options = main.commands["run"].make_context("run", ["quick", *arguments]).params
    expected = {"engines": "lstm,gru", "tasks": "copy", "seeds": 2, "steps": 5, "set": settings}
    assert {name: options[name] for name in expected} == expected


def test_control_characters_in_user_data_do_not_reach_terminal(tmp_path):
    rows = "".join(f"text number {index},\x1b[31m{'ab'[index % 2]}\n" for index in range(30))
    (tmp_path / "data.csv").write_text(f"\x1b[2Jtext,label\n{rows}", encoding="utf-8")
    for options in ([], ["--target", "missing"]):
        output = CliRunner().invoke(main, ["inspect", str(tmp_path / "data.csv"), *options], color=True).output
        assert "\x1b" not in output and "\\x1b[" in output
