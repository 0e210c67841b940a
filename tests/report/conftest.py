"""A report that has every section, with injection strings in every user-supplied field."""

import pytest

from seqbench.options import Claim
from seqbench.report import make_report
from tests.fixtures.injection import ATTRIBUTE_INJECTION, FORMULA_INJECTION, LABELS, PATH_INJECTION, SCRIPT_INJECTION
from tests.fixtures.synthetic_results import create_engine, create_task, write_results


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    text = SCRIPT_INJECTION + ATTRIBUTE_INJECTION
    scores = {label: [20 + 10 * i, 22 + 10 * i, 21 + 10 * i] for i, label in enumerate(LABELS)}
    scores[ATTRIBUTE_INJECTION][2] = "failed"
    scores |= {"unsupported": [], "pending": [None]}
    engines = [
        create_engine(label, idea=text, paper=text, family="f", swept={text: i}) for i, label in enumerate(LABELS)
    ]
    baselines = {FORMULA_INJECTION: {"test": {"accuracy": 5.0}}}
    tasks = [create_task(PATH_INJECTION, description=text, credit=text, notes=[text], overlap=7, baselines=baselines)]
    claims = [Claim(text=text, task=PATH_INJECTION, better=FORMULA_INJECTION, than=SCRIPT_INJECTION)]
    directory = tmp_path_factory.mktemp("injection") / "inner" / "results"
    return make_report(write_results(directory, scores, tasks, engines, claims, with_probes=True, text=text))
