"""Time series tables: their reading, windows, splits, scaling, baselines and metrics."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from seqbench.plugins.metrics import MeanAbsoluteError, MeanAbsoluteScaledError, RootMeanSquaredError
from seqbench.plugins.tasks.signals import Etth1

from seqbench.analysis.statistics import ScoreSample, compute_interval
from seqbench.data import DataOptions, assemble, read
from seqbench.data.encoding import encode_dataset
from seqbench.data.readers.forecasts import assign_blocks
from seqbench.data.readers.timeline import Frequency
from seqbench.errors import InputError
from seqbench.evaluation.baselines import predict_baselines
from seqbench.task import Future, Shape


def create_series(row_count=120, frequency="D", date_format="%Y-%m-%d"):
    """Each value identifies its row: row i has 1000 + i."""
    dates = pd.date_range("2019-01-01", periods=row_count, freq=frequency).strftime(date_format)
    return pd.DataFrame({"Period": dates, "Sales": 1000.0 + np.arange(row_count)})


def create_dataset(frame, validation=None, test=None, **options):
    return assemble(frame, validation, test, DataOptions(**options)).dataset


def get_target_values(examples):
    return {value for example in examples for value in example.target.values}


@pytest.mark.parametrize(
    ("frequency", "date_format", "expected_frequency", "season"),
    [
        ("MS", "%Y-%m", "1 month", 12),
        ("MS", "%Y%m", "1 month", 12),
        ("MS", "%b-%y", "1 month", 12),
        ("MS", "%d/%m/%Y", "1 month", 12),
        ("MS", "%m/%d/%Y", "1 month", 12),
        ("ME", "%Y-%m-%d", "1 month", 12),
        ("QS", "%Y-%m-%d", "3 months", 4),
        ("W", "%d.%m.%Y", "1 week", 52),
        ("B", "%Y-%m-%d", "1 business day", 5),
        ("D", "%Y%m%d", "1 day", 7),
        ("D", "%m/%d/%y", "1 day", 7),
        ("h", "%Y-%m-%dT%H:%M:%S", "1 hour", 24),
        ("15min", "%m/%d/%Y %H:%M", "15 minutes", 96),
    ],
)
def test_date_and_value_columns_are_forecast(tmp_path, frequency, date_format, expected_frequency, season):
    frame = create_series(125, frequency, date_format)
    frame[:120].rename(columns={"Period": "Date"}).iloc[::-1].to_csv(tmp_path / "sales.csv", index=False)
    data = read(tmp_path / "sales.csv")
    options = data.context.options
    assert (options.frequency, options.season, options.target) == (expected_frequency, season, "Sales")
    rows = np.r_[data.examples[0].source[:, 0], data.examples[0].target.values]
    assert rows.tolist() == frame.Sales[: options.context + options.horizon].tolist()
    assert len(data.examples) == 120 - len(rows) + 1
    assert Frequency.parse(options.frequency).format_next_times(data.series[0].times, 5) == list(frame.Period[120:])


def test_other_numeric_columns_are_covariates():
    frame = create_series(frequency="h", date_format="%Y-%m-%d %H:%M")
    frame = frame.assign(id=range(7, 127), price=np.sin(np.arange(120)), rain=np.cos(np.arange(120)))
    with pytest.raises(InputError, match=r"`target`.*'Sales'.*'price'.*'rain'"):
        read(frame)
    data = read(frame, target="price")
    assert data.examples[0].source[1].tolist() == [np.sin(1), 1001, np.cos(1)]
    assert "unused columns: 'id'" in data.notes[0]


def test_splits_are_in_time_order_and_share_no_target():
    dataset = create_dataset(create_series(200), horizon=4, context=8, validation_share=0.2, test_share=0.1)
    assert get_target_values(dataset.train) == set(range(1008, 1140))
    assert get_target_values(dataset.validation) == set(range(1140, 1180))
    assert get_target_values(dataset.test) == set(range(1180, 1200))


def test_series_are_split_at_shared_times():
    frame = pd.concat([create_series(100).assign(shop="a"), create_series(100).assign(shop="b", Sales=-5.0)[30:]])
    dataset = create_dataset(frame, sequence_id="shop", horizon=2, context=8)
    times = [[example.target.time for example in split] for split in (dataset.train, dataset.validation, dataset.test)]
    assert max(times[0]) < min(times[1]) and max(times[1]) < min(times[2])
    assert all((example.source < 0).all() == (example.target.series == "b") for example in dataset.train)
    assert dataset.metrics[0] == "mase"
    assert "MASE omits 1 series" in dataset.notes[-1]


def test_held_out_files_continue_the_series():
    frame = create_series()
    dataset = create_dataset(frame[:100], frame[100:116], frame[116:], horizon=4, context=8)
    (example,) = dataset.test
    assert np.r_[example.source[:, 0], example.target.values].tolist() == list(range(1108, 1120))
    assert get_target_values(dataset.validation) == set(range(1100, 1116))
    with pytest.raises(InputError, match="must follow each other in time"):
        create_dataset(frame[:100], test=frame[90:], horizon=4, context=8)


def test_held_out_values_affect_no_fitted_state():
    frame = create_series(200).assign(Sales=np.random.default_rng(0).normal(size=200), price=np.sin(np.arange(200)))
    changed_frame = frame.copy()
    changed_frame.loc[140:, ["Sales", "price"]] *= 100
    first, second = (create_dataset(item, target="Sales") for item in (frame, changed_frame))
    assert encode_dataset(first).preprocessor == encode_dataset(second).preprocessor
    expected_error = frame.Sales[:140].diff(7).abs().mean()
    assert second.test[0].target.naive_error == pytest.approx(expected_error)


def test_scaling_is_invertible_and_ignores_level_and_unit():
    frame = create_series().assign(Sales=np.random.default_rng(0).normal(size=120))
    small, large = (encode_dataset(create_dataset(item)) for item in (frame, frame.assign(Sales=frame.Sales * 7 + 1e9)))
    np.testing.assert_allclose(small.test.sources.values, large.test.sources.values, atol=1e-4)
    forecasts = large.test.sources.restore_forecasts(large.test.targets.values, np.arange(len(large.test)))
    np.testing.assert_allclose(forecasts, [example.target.values for example in large.test.examples], rtol=0, atol=1e-4)


def test_no_window_spans_a_gap_or_an_irregular_step():
    frame = pd.DataFrame({"t": np.arange(120) + 0.5 * (np.arange(120) >= 90), "level": 1000.0 + np.arange(120)})
    frame.loc[20, "level"] = np.nan
    data = read(frame.drop(range(50, 53)), horizon=2, context=4)
    for example in data.examples:
        rows = np.r_[example.source[:, 0], example.target.values]
        assert (np.diff(rows) == 1).all() and not rows[0] < 1090 <= rows[-1]
    assert "2 gaps at a frequency of 1, which no window spans: from 19 to 21 and from 49 to 53." in data.notes[0]
    assert "1 irregular step" in data.notes[1] and "from 89 to 90.5" in data.notes[1]
    assert len(read(frame.drop(range(50, 53)), horizon=2, context=4, frequency="row").examples) == 116 - 5


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (pd.concat([create_series(), create_series()]), {}, "row 121: .* also on row 1.*`sequence_id`"),
        (create_series().replace("2019-01-05", "soon"), {}, "row 5: the time 'soon' is invalid"),
        (create_series(), {"horizon": 50, "context": 80}, r"no window of 80 \+ 50"),
        (create_series(), {"horizon": 5, "group": "Period"}, "`group` does not apply"),
        (create_series(), {"split_seed": 3}, "`split_seed` does not apply"),
        (create_series(), {"frequency": "often"}, "`frequency=often` is invalid"),
        (create_series(), {"frequency": 2}, "the times are dates"),
        (create_series(), {"context": 20, "max_length": 10}, "`max_length`"),
        (create_series().assign(shop="a"), {"sequence_id": "shop", "context": 5}, "requires `horizon`"),
        (create_series().assign(label=["up", "down"] * 60), {}, "`horizon`.*`shape=n-to-n`.*`source`"),
        (create_series(12, date_format="%d/%m/%Y"), {}, "day or its month first"),
    ],
)
def test_invalid_series_error_names_the_remedy(frame, options, message):
    with pytest.raises(InputError, match=message):
        create_dataset(frame, **options)


def test_baselines_match_their_definitions():
    frame = create_series().assign(Sales=np.arange(120) % 7 + 0.5 * np.arange(120))
    dataset = create_dataset(frame, horizon=9, context=14)
    forecasts = {name: splits["test"][0] for name, splits in predict_baselines(dataset).items()}
    history = dataset.test[0].source[:, 0].tolist()
    assert forecasts["last-value"] == history[-1:] * 9
    assert forecasts["seasonal-naive"] == history[-7:] + history[-7:-5]
    assert forecasts["linear"] == pytest.approx(dataset.test[0].target.values)


def test_forecast_metrics_match_worked_example():
    references = [[Future((1.0, 2.0), naive_error=2)], [Future((0.0, 0.0), naive_error=0.5)]]
    metrics = (MeanAbsoluteError(), RootMeanSquaredError(), MeanAbsoluteScaledError())
    scores = [metric.score(metric.statistics([(2, 5), (1, -1)], references).sum(0)) for metric in metrics]
    assert scores == pytest.approx([6 / 4, (12 / 4) ** 0.5, (2 / 2 + 1 / 0.5) / 2])
    assert np.isnan(metrics[2].score(metrics[2].statistics([(2,)], [[Future((1.0,))]]).sum(0)))


def simulate_coverage(window_count, horizon, use_blocks, trial_count=1000):
    """Return how often the interval covers the expected MAE of last-value forecasts of a random walk."""
    noise = np.random.default_rng(0).normal(size=(trial_count, window_count + horizon))
    walks = lfilter([1], [1, -1], noise)
    steps = range(1, horizon + 1)
    errors = sum(abs(walks[:, step : step + window_count] - walks[:, :window_count]) for step in steps) / horizon
    example_scores = errors[:, None].repeat(2, 1)  # two equal seeds
    groups = assign_blocks(np.arange(window_count), horizon).tolist() if use_blocks else ()
    interval = compute_interval(ScoreSample.from_scores(example_scores.mean(-1), example_scores, groups))
    expected_error = np.sqrt(2 * np.array(steps) / np.pi).mean()
    return np.mean((interval.low <= expected_error) & (expected_error <= interval.high))


def test_blocks_restore_interval_coverage():
    assert simulate_coverage(1000, 24, use_blocks=False) < 0.6
    assert simulate_coverage(1000, 24, use_blocks=True) > 0.92


def test_etth1_baselines_match_direct_computation(mirror):
    dataset = Etth1().load(Etth1.Config())
    values = pd.read_csv(mirror / "ett/ETTh1.csv").OT.to_numpy()
    train, test = (np.lib.stride_tricks.sliding_window_view(part, 120) for part in (values[:8640], values[11424:14400]))
    weights = np.linalg.pinv(train[:, :96] - train[:, 95:96]) @ (train[:, 96:] - train[:, 95:96])
    forecasts = {name: splits["test"] for name, splits in predict_baselines(dataset).items()}
    np.testing.assert_allclose([example.target.values for example in dataset.test], test[:, 96:])
    np.testing.assert_allclose(forecasts["seasonal-naive"], test[:, 72:96])
    np.testing.assert_allclose(
        forecasts["linear"], (test[:, :96] - test[:, 95:96]) @ weights + test[:, 95:96], atol=1e-8
    )


def create_sensor_log():
    """Row i has x = i / 2, and its label alternates every 5 rows."""
    rows = np.arange(400)
    activity = np.where(rows // 5 % 2, "walk", "sit")
    return pd.DataFrame({"clip": rows // 20, "frame": rows % 20, "x": rows / 2, "activity": activity})


def test_label_that_changes_within_sequences_is_n_to_n():
    frame = create_sensor_log()
    frame.loc[3, "x"], frame.loc[7, "activity"] = np.nan, ""
    data = read(frame.sample(frac=1, random_state=0), sequence_id="clip")
    assert (data.shape, len(data.examples), data.skipped) == (Shape.N_TO_N, 20, 2)
    for example in data.examples:
        assert example.target == tuple(frame.activity[(2 * example.source[:, 0]).astype(int)])
        assert (np.diff(example.source[:, 0]) > 0).all()


def test_sentences_beside_a_numeric_column_are_not_a_log():
    sentences = [f"word{index} follows word{index + 1}" for index in range(30)]
    frame = pd.DataFrame({"text": sentences, "weight": np.sin(np.arange(30)), "tags": ["N V N", "N V A"] * 15})
    assert read(frame, shape="n-to-n").examples[0].source == ("word0", "follows", "word1")


def test_single_log_is_chunked_and_split_in_order():
    dataset = create_dataset(create_sensor_log()[["x", "activity"]], shape="n-to-n", context=10)
    examples = [*dataset.train, *dataset.validation, *dataset.test]
    assert [example.source[0, 0] for example in examples] == list(range(0, 200, 5))
    assert {len(tags) for tags in predict_baselines(dataset)["commonest-tag"]["test"]} == {10}
