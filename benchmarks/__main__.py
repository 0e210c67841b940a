"""Measure the throughput of seqbench and its peers, interleaved, on the same tokens and model shapes."""

import json
import sys
from collections import defaultdict
from dataclasses import asdict, replace
from operator import eq
from pathlib import Path
from statistics import mean, median

import click
from loky import cpu_count

from benchmarks.runner import BenchmarkRunner, Measurement
from benchmarks.tables import format_markdown_table
from benchmarks.workloads import CPU_WORKLOADS, GPU_WORKLOADS, Config, Peer, Workload
from seqbench.data.downloads import get_cache_directory

MAX_OVERHEAD_MS, MAX_OVERHEAD_FRACTION = 0.8, 0.1
HEADERS = ("Workload", "Against", "seqbench", "Peer", "Ratio (range)", "Target", "Tokens", "Parameters", "Same output")
LEGEND = """
Throughput is in non-padding target tokens per second, the median of {repeats} repeats. Ratios are taken per repeat.
Tokens are per training step, or per decoded sentence. Tokens and parameters are given as seqbench / peer."""


@click.command(help=__doc__)
@click.option("--only", default="", help="Run the workloads whose names contain one of these comma-separated strings.")
@click.option("--repeats", default=3, type=click.IntRange(1), show_default=True)
@click.option("--search", is_flag=True, help="First measure every configuration of each peer, and cache the fastest.")
@click.option("--steps", type=click.IntRange(8), help="Override every workload's steps. Use a few as a smoke test.")
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]), help="cuda runs only the torch.nn peers.")
@click.option("--cores", default=cpu_count(), type=click.IntRange(1), show_default=True)
@click.option(
    "--folder", "directory", type=Path, help="Directory of the peers' environments and corpora. [default: in the cache]"
)
@click.option("--json", "log_path", type=Path, help="Append each measurement to this JSON Lines file.")
def main(
    only: str,
    repeats: int,
    search: bool,
    steps: int | None,
    device: str,
    cores: int,
    directory: Path | None,
    log_path: Path | None,
) -> None:
    workloads = select_workloads(CPU_WORKLOADS if device == "cpu" else GPU_WORKLOADS, only.split(","))
    runner = BenchmarkRunner((directory or get_cache_directory() / "peers").resolve(), cores, device)

    def log_measurement(workload: Workload, name: str, config: Config, measurement: Measurement) -> None:
        print(f"{workload.name}: {name} {measurement.throughput:,.0f} tokens/s {config or ''}", file=sys.stderr)
        if log_path:
            with log_path.open("a", encoding="utf-8") as file:
                print(json.dumps({"workload": workload.name, "name": name, **config, **asdict(measurement)}), file=file)

    def measure_peer(workload: Workload, peer: Peer, config: Config) -> Measurement:
        measurement = runner.measure_peer(workload, peer, config)
        log_measurement(workload, peer.name, config, measurement)
        return measurement

    def select_peer_config(workload: Workload, peer: Peer) -> Config:
        path = runner.directory / "fastest" / f"{workload.name} {peer.name} {device} {cores}.json"
        if search and len(peer.configs) > 1:
            fastest = max(peer.configs, key=lambda config: measure_peer(workload, peer, config).throughput)
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(fastest), encoding="utf-8")
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else peer.configs[0]

    rows = []
    for workload in workloads:
        workload = replace(workload, steps=steps or workload.steps)
        peer_configs = [(peer, select_peer_config(workload, peer)) for peer, _ in workload.target_ratios]
        measurements = defaultdict(list)
        for _ in range(repeats):
            measurement = runner.measure_seqbench(workload)
            log_measurement(workload, "seqbench", {}, measurement)
            measurements["seqbench"].append(measurement)
            for peer, config in peer_configs:
                measurements[peer.name].append(measure_peer(workload, peer, config))
        rows += [
            format_row(workload, peer, target_ratio, measurements["seqbench"], measurements[peer.name])
            for peer, target_ratio in workload.target_ratios
        ]
    print(format_markdown_table(HEADERS, rows), LEGEND.format(repeats=repeats), sep="\n")


def select_workloads(workloads: list[Workload], substrings: list[str]) -> list[Workload]:
    """Return the workloads whose name contains any of `substrings`. Each substring must match at least one."""
    names = [workload.name for workload in workloads]
    for substring in substrings:
        if not any(substring in name for name in names):
            raise click.UsageError(f"--only {substring!r} matches no workload. Workloads: {', '.join(names)}.")
    return [workload for workload in workloads if any(substring in workload.name for substring in substrings)]


def format_row(
    workload: Workload,
    peer: Peer,
    target_ratio: float | None,
    seqbench_results: list[Measurement],
    peer_results: list[Measurement],
) -> list[str]:
    """Format the cells under `HEADERS`. Both lists hold one measurement per repeat."""
    pairs = list(zip(seqbench_results, peer_results, strict=True))
    if workload.kind == "overhead":
        overhead_ms = median(subject.step_ms - baseline.step_ms for subject, baseline in pairs)
        step_ms = median(baseline.step_ms for baseline in peer_results)
        ratio = f"{overhead_ms:+.2f} ms on {step_ms:.1f} ms"
        is_met = overhead_ms <= max(MAX_OVERHEAD_MS, MAX_OVERHEAD_FRACTION * step_ms)
        verdict = f"{MAX_OVERHEAD_MS} ms or {MAX_OVERHEAD_FRACTION:.0%}: {'met' if is_met else 'MISSED'}"
    else:
        ratios = [subject.throughput / baseline.throughput for subject, baseline in pairs]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        verdict = f"{target_ratio:g}: {'met' if median(ratios) >= target_ratio else 'MISSED'}" if target_ratio else ""
    throughputs = [
        f"{median(result.throughput for result in results):,.0f}" for results in (seqbench_results, peer_results)
    ]
    token_counts = " / ".join(f"{result.mean_token_count:,.1f}" for result in pairs[0])
    parameter_counts = " / ".join(f"{result.parameter_count:,}" for result in pairs[0] if result.parameter_count)
    outputs, peer_outputs = (result.outputs for result in pairs[0])
    agreement = f"{mean(map(eq, outputs, peer_outputs, strict=True)):.1%}" if peer.same_weights else ""
    return [workload.name, peer.name, *throughputs, ratio, verdict, token_counts, parameter_counts, agreement]


if __name__ == "__main__":
    main()
