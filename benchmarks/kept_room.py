"""A simulated week of mixed jobs, with and without reservations. It times nothing and needs no cluster."""

import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from msgspec.structs import replace

from benchmarks import workload
from benchmarks.figures import paired_ratio, percentile
from benchmarks.fleet import DEVICES
from benchmarks.replay import Replay
from benchmarks.rig import Rig
from benchmarks.workload import HOUR, Job
from webhook.config import load_settings

NODES = 16

_DAY = 24 * HOUR
_OTHER_AFTERS = (HOUR, 4 * HOUR)
_FORS = (HOUR // 2, 2 * HOUR, 6 * HOUR, 24 * HOUR)


def run(rig: Rig) -> None:
    defaults = load_settings(None, None)
    usual = int(defaults.reserve_after), int(defaults.reserve_for)
    choices = [
        (0, usual[1]),
        *((usual[0], keep) for keep in sorted({*_FORS, usual[1]})),
        *((after, usual[1]) for after in _OTHER_AFTERS),
    ]
    rows = rig.results.raw["kept_room"] = []
    for after, keep in choices:
        weeks = [simulate(seed, after, keep, int(rig.sizes.days * _DAY)) for seed in range(rig.sizes.weeks)]
        means = {key: statistics.fmean(week[key] for week in weeks) for key in weeks[0]}
        label = f"after {_duration(after)}, for {_duration(keep)}" if after else "none"
        rows.append({"label": label, "default": (after, keep) == usual, "means": means, "weeks": weeks})
        detail = "; ".join(
            f"{kind} jobs wait {means[f'{kind}.mean']:.1f} h, p95 {means[f'{kind}.p95']:.1f}, "
            f"at worst {means[f'{kind}.max']:.1f}"
            for kind in ("large", "small")
        )
        title = f"Dies in use, with reservations: {label}"
        rig.results.add(f"kept-room.{after}.{keep}", title, means["in use"], detail, "%")
    _compare_policies(rig, *usual)


def _compare_policies(rig: Rig, after: int, keep: int) -> None:
    """Weeks differ far more than the policies do, so both get the same many seeds."""
    seeds, seconds = range(rig.sizes.seeds), int(rig.sizes.days * _DAY)
    with ProcessPoolExecutor() as pool:
        ours, theirs = (
            list(pool.map(partial(simulate, after=after, keep=keep, seconds=seconds, **policies), seeds))
            for policies in ({}, {"node_policy": "binpack", "device_policy": "spread"})
        )
    for key, title, more_is_better in (
        ("in use", "Dies in use, least-waste to binpack", True),
        ("large.mean", "Large jobs' mean wait, binpack to least-waste", False),
        ("large.p95", "Large jobs' 95th percentile, binpack to least-waste", False),
        ("small.mean", "Small jobs' mean wait, binpack to least-waste", False),
    ):
        new, old = ([week[key] for week in weeks] for weeks in (ours, theirs))
        ratio, margin = paired_ratio(new, old) if more_is_better else paired_ratio(old, new)
        detail = f"least-waste {statistics.fmean(new):.2f}, binpack {statistics.fmean(old):.2f}"
        rig.results.add(f"week.{key}", title, ratio, detail, least=1, margin=margin)


def simulate(seed: int, after: int, keep: int, seconds: int, **policies: str) -> dict[str, float]:
    settings = replace(load_settings(None, None), reserve_after=after, reserve_for=keep, **policies)
    warm_up = seconds // 7  # The cluster starts empty.
    end = warm_up + seconds
    jobs = workload.jobs(seed, NODES, end)
    replay = Replay(jobs, NODES, settings).run(end)
    return measure(jobs, replay.starts, warm_up, end) | {
        "turns": replay.news["began"],
        "given up": replay.news["given up"],
    }


def measure(jobs: list[Job], starts: dict[int, int], begin: int, end: int) -> dict[str, float]:
    """Waits are in hours. A job that never started has waited until the end."""
    used, waits = 0, {"large": [], "small": []}
    for number, job in enumerate(jobs):
        start = starts.get(number, end)
        used += job.pods * job.dies * max(min(start + job.runs, end) - max(start, begin), 0)
        if start >= begin:
            waits["large" if job.is_large else "small"].append((start - job.arrives) / HOUR)
    figures = {"in use": 100 * used / (NODES * DEVICES * (end - begin))}
    for kind, hours in waits.items():
        figures |= {
            f"{kind}.jobs": len(hours),
            f"{kind}.mean": statistics.fmean(hours),
            f"{kind}.p95": percentile(hours, 0.95),
            f"{kind}.max": max(hours),
        }
    return figures


def _duration(seconds: int) -> str:
    return f"{seconds // 60}m" if seconds % HOUR else f"{seconds // HOUR}h"
