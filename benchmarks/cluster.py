"""Grows one cluster through the sizes, and measures the extenders at each."""

import statistics
from collections.abc import Collection

from benchmarks import backlog, binds, fleet, gangs, servers, start
from benchmarks.figures import rounded
from benchmarks.filtering import Trial, scraping
from benchmarks.rig import Rig
from tests.sandbox.oracle import Host

PARTS = ("filter", "binds", "gangs", "backlog", "growth", "start")


def run(rig: Rig, parts: Collection[str]) -> None:
    sizes, hosts = rig.sizes, []
    measured = rig.results.raw["extenders"] = {side: {} for side in rig.sides}
    needs = {"growth": sizes.nodes, "start": sizes.nodes[-1:]}
    for nodes in sorted({size for part in {*parts} & {*PARTS} for size in needs.get(part, [sizes.compared])}):
        added = [fleet.host(number) for number in range(len(hosts), nodes)]
        rig.each(rig.add_host, added)
        hosts += added
        pods, full = sum(len(host.residents) for host in hosts), statistics.fmean(h.fullness for h in hosts)
        rig.results.raw.setdefault("clusters", {})[nodes] = {"pods": pods, "full": full}
        print(f"[{nodes:,} nodes, {pods:,} pods, {full:.0%} full]", flush=True)
        if "growth" in parts or (nodes == sizes.compared and "filter" in parts):
            for side in rig.sides:
                measured[side][nodes] = _measure(rig, side, hosts)
        if nodes == sizes.compared and "filter" in parts:
            _report_filter(rig, {side: measured[side][nodes] for side in rig.sides})
        if nodes == sizes.compared and "binds" in parts:
            binds.run(rig, hosts)
        if nodes == sizes.compared and "gangs" in parts:
            gangs.run(rig, hosts)
        if nodes == sizes.compared and "backlog" in parts:
            backlog.run(rig, hosts)
    if "start" in parts:
        start.run(rig, len(hosts))
    if "growth" in parts:
        _report_growth(rig, measured["npugate"])
        _report_largest(rig, {side: measured[side][nodes] for side in rig.sides}, pods)


def _measure(rig: Rig, side: str, hosts: list[Host]) -> dict:
    sizes = rig.sizes
    calls = sizes.calls if side == "npugate" else sizes.peer_calls
    with servers.extender(rig, side) as server:
        trial = Trial(rig, server, hosts)
        if side == "npugate" or len(hosts) == sizes.compared:
            measured = {"cold": trial.cold(), "warm": trial.warm(calls)}
        else:
            measured = {"warm": trial.warm(len(fleet.SHAPES))}
        if side == "npugate":
            measured["seconds_to_ready"] = server.seconds_to_ready
        if side == "npugate" and len(hosts) == sizes.nodes[-1]:
            with scraping(server):
                measured["scraped"] = trial.warm(calls)
        return measured | {"megabytes": server.peak_megabytes}


def _report_filter(rig: Rig, sides: dict[str, dict]) -> None:
    add, where = rig.results.add, f"at {rig.sizes.compared:,} nodes"
    for side, measured in sides.items():
        warm, cold = ({key: rounded(ms) for key, ms in measured[kind].items()} for kind in ("warm", "cold"))
        detail = (
            f"quartiles {warm['p25']} to {warm['p75']}, p99 {warm['p99']}; "
            f"cold {cold['median']}, at worst {cold['max']}"
        )
        add(f"filter.{side}", f"Median filter {where}, {side}", measured["warm"]["median"], detail, "ms")
    if "HAMi" in sides:
        for key, kind, rank, least in (
            ("median", "warm", "median", 100),
            ("p99", "warm", "p99", 10),
            ("cold", "cold", "median", None),
        ):
            ratio = sides["HAMi"][kind][rank] / sides["npugate"][kind][rank]
            add(f"filter.{key}", f"Filter {where}, HAMi's to ours: {key}", ratio, least=least)


def _report_growth(rig: Rig, ours: dict[int, dict]) -> None:
    first, second, third, last = rig.sizes.nodes
    medians = {nodes: measured["warm"]["median"] for nodes, measured in ours.items()}
    starts = {nodes: measured["seconds_to_ready"] for nodes, measured in ours.items()}
    for key, title, values, unit, small, large, most in (
        ("filter.small", "Median filter", medians, "ms", first, third, 4),
        ("filter.large", "Median filter", medians, "ms", second, last, 10),
        ("start", "Start to ready", starts, "s", second, last, 12),
    ):
        detail = f"{rounded(values[large])} {unit} against {rounded(values[small])} {unit}"
        ratio = values[large] / values[small]
        rig.results.add(f"growth.{key}", f"{title}, {large:,} nodes to {small:,}", ratio, detail, most=most)


def _report_largest(rig: Rig, sides: dict[str, dict], pods: int) -> None:
    add, nodes, ours = rig.results.add, rig.sizes.nodes[-1], sides["npugate"]
    scraped, quiet = ours["scraped"]["p99"], ours["warm"]["p99"]
    detail = f"{rounded(scraped)} ms against {rounded(quiet)} ms"
    add("scrape", f"Filter's p99 at {nodes:,} nodes, scraped to unscraped", scraped / quiet, detail, most=3)
    title = f"Extender's peak memory, {nodes:,} nodes and {pods:,} pods"
    add("memory", title, ours["megabytes"], unit="MB", most=400)
    if "HAMi" in sides:
        theirs = sides["HAMi"]["megabytes"]
        add(
            "memory.HAMi",
            "The same, to HAMi's",
            ours["megabytes"] / theirs,
            f"of {rounded(theirs)} MB",
            most=0.5,
        )
