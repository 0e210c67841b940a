"""Solving the width for a parameter budget."""

import pytest
from seqbench.plugins.engines.lstm import LSTM
from seqbench.plugins.engines.transformer import Transformer

from seqbench.data.encoding import encode_dataset
from seqbench.engine import Setup
from seqbench.errors import InputError
from seqbench.model.builder import solve_width
from seqbench.model.model import Model, count_parameters
from seqbench.task import Dataset, Example, Shape

PAIRS = [Example(" ".join("abcdefghijkl"[:n]), " ".join("xyz"[i % 3] for i in range(n))) for n in range(1, 12)] * 9


def create_dataset(train=PAIRS, test=PAIRS[:5], **options):
    return Dataset(Shape.N_TO_M, train, test, test, ("exact_match",), **options)


@pytest.mark.parametrize("engine", [LSTM, Transformer])
def test_solved_width_is_nearest_to_budget(engine):
    preprocessor = encode_dataset(create_dataset()).preprocessor

    def build(width):
        return Model(engine, engine.Config(), Setup(width, Shape.N_TO_M, 50), preprocessor)

    misses = {width: abs(count_parameters(build(width)) - 20_000) for width in range(12, 36)}
    assert solve_width(build, 20_000) == min(misses, key=misses.get)
    with pytest.raises(InputError, match="the nearest sizes are"):
        solve_width(build, 50)
