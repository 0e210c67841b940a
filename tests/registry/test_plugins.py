"""Plugin authoring: loading, listing, scaffolds, run caching, preflight checks and the tutorial."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import seqbench
from seqbench.cli import main
from seqbench.errors import InputError
from seqbench.recipe import RecipeDocument, find_shipped_recipes
from seqbench.registry.loader import Registry
from seqbench.registry.sources import import_file

CODE_BLOCKS = re.findall(
    r"^```(\w+)\n(.*?)^```", (Path(__file__).parents[2] / "docs/plugins.md").read_text(encoding="utf-8"), re.M | re.S
)
TUTORIAL_FILES = {match[1]: code for _, code in CODE_BLOCKS if (match := re.match(r"# (\w+\.\w+)\n", code))}
GATED_SOURCE = TUTORIAL_FILES["gated.py"]
LEAKING_SOURCE = GATED_SOURCE.replace("(self.config.kernel - 1, 0)", "(self.config.kernel - 2, 1)")
TINY_RECIPE = {
    "tasks": [{"name": "copy", "max_length": 3, "train_size": 100, "validation_size": 8, "test_size": 8}],
    "budget": {"parameters": 5000, "steps": 2},
    "training": {"validations": 1},
    "seeds": 1,
}


@pytest.fixture(autouse=True)
def _isolate_directory_and_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def write_file(name, text):
    Path(name).write_text(text, encoding="utf-8")


def run_command(line, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def install_package(package):
    """Install into the test's directory, so that no other process discovers the package."""
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", "installed"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True)
    sys.path.append(str(Path("installed").resolve()))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import torch\nimport not_installed", r"No module named 'not_installed' \(bad.py, line 2\)"),
        ("def f(:", r"SyntaxError.*bad.py, line 1"),
        ("import sys; sys.exit(3)", "SystemExit"),
        (GATED_SOURCE.replace("seqbench_engines", "seqbench_engine"), "Did you mean 'seqbench_engines'"),
        (GATED_SOURCE.replace("@hookimpl", ""), "no hook"),
        (GATED_SOURCE.replace("[Gated]", "Gated"), "must return a list"),
        (GATED_SOURCE.replace("[Gated]", "[nn.Linear]"), "not a subclass of Seq2Seq"),
        (GATED_SOURCE.replace('"gated"', '"lstm"'), "'lstm' is already taken by seqbench"),
        (GATED_SOURCE.replace('"gated"', '"attention"'), "'attention' is already taken by seqbench"),
        (GATED_SOURCE.replace("2016", '"2016"'), r"must declare `year` \(int\)"),
        (GATED_SOURCE.replace("Config(Options)", "Config"), "must be a subclass of seqbench.options.Options"),
        (GATED_SOURCE.replace("forward(self, x)", "forward(self, x, mask)"), "must define forward"),
    ],
    ids=lambda value: value[:24],
)
def test_load_failure_is_listed_and_other_plugins_load(source, reason):
    write_file("bad.py", source)
    write_file("gated.py", GATED_SOURCE)
    listed = json.loads(run_command("list engines --json --plugin bad.py --plugin gated.py").stdout)
    *engines, failure = listed
    assert failure["origin"] == "bad.py" and re.search(reason, failure["error"]), failure
    origins = {engine["name"]: engine["origin"] for engine in engines}
    assert origins["gated"] == "gated.py" and origins["lstm"].startswith("seqbench")
    with pytest.raises(InputError, match=reason):
        seqbench.dry_run(TINY_RECIPE, engines=["lstm"], plugins=["bad.py"])


def test_broken_installed_plugin_fails_only_when_requested():
    Path("broken-1.dist-info").mkdir()
    write_file("broken-1.dist-info/METADATA", "Name: broken\nVersion: 1\n")
    write_file("broken-1.dist-info/entry_points.txt", "[seqbench]\nbroken = broken_module\n")
    sys.path.append(str(Path.cwd()))
    assert "broken (broken_module) did not load" in run_command("list").stdout
    assert len(seqbench.dry_run(TINY_RECIPE, engines=["lstm"])) == 1
    with pytest.raises(InputError, match="No module named 'broken_module'"):
        seqbench.dry_run(TINY_RECIPE, engines=["broken"])


def test_listings_are_complete_and_sorted():
    engines = seqbench.list_engines()
    assert {engine.name for engine in engines} == set(Registry().engines.classes)
    assert [engine.year for engine in engines] == sorted(engine.year for engine in engines)
    assert "cell=lstm|rnn|gru" in run_command("list engines").stdout
    assert "path (required)" in " ".join(run_command("list tasks").stdout.split())
    assert [recipe["name"] for recipe in json.loads(run_command("list recipes --json").stdout)] == list(
        find_shipped_recipes()
    )


def test_scaffolds_work_unedited():
    for kind in ("engine", "task"):  # the tutorial makes a mixer, and installs it
        run_command(f"new {kind} my_{kind}")
        sys.path.append(str(Path(f"my_{kind}").resolve()))
        test = runpy.run_path(f"my_{kind}/test_my_{kind}.py")["test_conformance"]
        for case in test.pytestmark[0].args[1]:
            test(*case.values)
    recipe = TINY_RECIPE | {"plugins": list(map(str, Path().glob("*/seqbench_*.py"))), "engines": ["my_engine"]}
    results = seqbench.run(recipe, tasks=["my_task"], set={"my_task.max_length": 2}, debug=True)
    assert set(results.frame.task) == {"my_task"} and not results.failed


@pytest.mark.parametrize("name", find_shipped_recipes())
def test_new_recipe_differs_from_original_only_in_name(name):
    run_command(f"new recipe null --from {name}")
    assert RecipeDocument.load("null.yaml").root == {**RecipeDocument.load(name).root, "name": "null"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("new mixer ../up", "invalid name"),
        ("new mixer lstm", "already taken"),
        ("new task budget", "already taken"),
        ("new mixer here", "already exists"),
        ("new recipe mine --from quik", "Did you mean 'quick'"),
        ("new mixer mine --from quick", "`--from` applies only to a new recipe"),
    ],
)
def test_new_rejects_invalid_arguments_without_writing(line, message):
    Path("here").mkdir()
    assert message in run_command(line, exit_code=2).stderr
    assert list(Path().rglob("*")) == [Path("here")]


def test_source_edit_invalidates_only_dependent_runs():
    write_file("sizes.py", "KERNEL = 4\n")
    write_file("lazy.py", "")
    source = GATED_SOURCE.replace("int = 4", "int = KERNEL").replace(
        "from torch", "from sizes import KERNEL\nfrom torch"
    )
    write_file("gated.py", source + "\n\ndef never_called():\n    import lazy\n")
    hybrid = {"name": "decoder_only", "label": "hybrid", "mixers": ["attention", "gated"], "width": 8}
    recipe = TINY_RECIPE | {"engines": [{"name": "decoder_only", "width": 8}, {"name": "gated", "width": 8}, hybrid]}

    def get_finished_counts():
        return list(seqbench.dry_run(recipe, plugins=["gated.py"]).done)

    assert not seqbench.run(recipe, plugins=["gated.py"], debug=True).failed
    for name in ("gated.py", "sizes.py", "lazy.py"):
        assert get_finished_counts() == [1, 1, 1]
        original_source = Path(name).read_text(encoding="utf-8")
        write_file(name, original_source + "KERNEL = 22\n")
        assert get_finished_counts() == [1, 0, 0]
        if name == "sizes.py":  # this process must reload the edited module
            assert Registry(["gated.py"]).engines["gated"].Config().kernel == 22
        write_file(name, original_source)


def test_non_causal_engine_requires_allow_leak():
    leaking_entry = {"name": "transformer", "causal_mask": False, "width": 8}
    write_file("leak.yaml", json.dumps(TINY_RECIPE | {"engines": [leaking_entry]}))
    stderr = run_command("run leak.yaml --debug", exit_code=1).stderr
    assert "causality" in stderr and "allow_leak: true" in stderr
    assert not list(Path().rglob("run.json"))

    assert "may see future tokens" in run_command("run leak.yaml --debug --set transformer.allow_leak=true").stdout
    run_command("run leak.yaml --debug", exit_code=1)  # a cached run does not bypass the check


def test_allow_leak_does_not_skip_other_checks():
    write_file("gated.py", GATED_SOURCE.replace("F.pad(x.mT,", "F.pad(F.dropout(x.mT),"))
    with pytest.raises(InputError, match="determinism"):
        seqbench.run(TINY_RECIPE, engines=["gated"], plugins=["gated.py"], set={"gated.allow_leak": True}, debug=True)


def test_bf16_failure_rejects_only_bf16_runs():
    write_file("gated.py", GATED_SOURCE.replace("F.pad(x.mT,", "F.pad(x.float().mT,"))
    options = {"engines": ["gated"], "plugins": ["gated.py"], "debug": True}
    with pytest.raises(InputError, match=r"(?s)gated\.py, line.*precision: fp32"):
        seqbench.run(TINY_RECIPE, set={"training.precision": "bf16"}, **options)
    assert not seqbench.run(TINY_RECIPE, set={"training.precision": "fp32"}, **options).failed


@pytest.mark.slow
def test_tutorial_commands_and_code_run():
    """The tutorial's recipe runs in worker processes. `quick` is too slow for a test, so it gets a dry run."""
    for name, code in TUTORIAL_FILES.items():
        write_file(name, code)
    notebook = {"__name__": "__main__"}
    for language, code in CODE_BLOCKS:
        if language == "python" and code not in TUTORIAL_FILES.values():
            exec(code, notebook)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("pip install -e "):
                install_package(line.split()[-1])
            else:
                extra_flags = " --dry-run" if " run quick" in line else " --jobs 1" if " run " in line else ""
                run_command(line.removeprefix("seqbench ") + extra_flags)
    assert not notebook["results"].failed
    assert list(seqbench.dry_run(TINY_RECIPE, engines=[notebook["MaxPool"]], tasks=["parity"]).done) == [0]
    assert list(seqbench.dry_run("hybrid.yaml").done) == [1, 1]

    test = runpy.run_path("test_gated.py")["test_conformance"]
    for case in test.pytestmark[0].args[1]:
        test(*case.values)

    write_file("gated.py", LEAKING_SOURCE)
    output = " ".join(run_command("check gated --plugin gated.py --set kernel=8", exit_code=1).stdout.split())
    for part in " ".join(next(code for language, code in CODE_BLOCKS if language == "text").split()).split("..."):
        assert part in output


def test_module_name_conflict_between_plugins_is_rejected(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "sibling.py").write_text(f"OWNER = {name!r}")
        (tmp_path / name / "plugin.py").write_text("from sibling import OWNER")
    assert import_file(tmp_path / "first/plugin.py").OWNER == "first"
    with pytest.raises(InputError, match=r"first.sibling.py instead of .*second.sibling.py"):
        import_file(tmp_path / "second/plugin.py")
