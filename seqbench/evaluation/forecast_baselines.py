"""Baselines for forecasting. Each sees the target's own past, which is channel 0 of a source."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seqbench.task import Dataset, Example

type Forecaster = Callable[[Sequence[Example]], list[Any]]


def select_forecast_baselines(dataset: Dataset) -> dict[str, Callable[[Dataset], Forecaster]]:
    """Return the function that fits each baseline. Seasonal naive needs a season of 2 or more steps in the context."""
    future: Any = dataset.train[0].target
    baselines: dict[str, Callable[[Dataset], Forecaster]] = {"last-value": lambda data: _fit_naive(data, 1)}
    if 1 < future.season <= len(dataset.train[0].source):
        baselines["seasonal-naive"] = lambda data: _fit_naive(data, future.season)
    return baselines | {"linear": _fit_linear_map}


def _fit_naive(dataset: Dataset, season: int) -> Forecaster:
    """Repeat the last `season` values."""
    steps = np.arange(np.size(dataset.train[0].target)) % season - season
    return lambda examples: _stack_histories(examples)[:, steps].tolist()


def _fit_linear_map(dataset: Dataset) -> Forecaster:
    """Fit least squares from the context to the horizon, both less the context's last value."""
    histories = _stack_histories(dataset.train)
    futures = np.array([np.asarray(example.target) for example in dataset.train])
    weights, *_ = np.linalg.lstsq(histories - histories[:, -1:], futures - histories[:, -1:])

    def predict_futures(examples: Sequence[Example]) -> list[Any]:
        windows = _stack_histories(examples)
        return ((windows - windows[:, -1:]) @ weights + windows[:, -1:]).tolist()

    return predict_futures


def _stack_histories(examples: Sequence[Example]) -> np.ndarray:
    return np.array([np.asarray(example.source)[:, 0] for example in examples], np.float64)
