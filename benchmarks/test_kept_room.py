"""The simulated week: its jobs, its sums, and that kept room does its work in it."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from benchmarks import kept_room, kept_room_chart, workload
from benchmarks.replay import Replay
from benchmarks.workload import HOUR, Job
from webhook.config import load_settings


def replay(jobs, nodes, after, keep):
    settings = replace(load_settings(None, None), reserve_after=after, reserve_for=keep)
    return Replay(sorted(jobs), nodes, settings).run(12 * HOUR)


def test_a_seed_gives_the_same_jobs_at_the_stated_load():
    week = 168 * HOUR
    jobs = workload.jobs(1, 16, week)
    assert jobs == workload.jobs(1, 16, week) != workload.jobs(2, 16, week)
    assert sum(job.pods * job.dies * job.runs for job in jobs) / (256 * week) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(("after", "start"), [(0, None), (600, 3000)])
def test_small_jobs_pass_a_gang_unless_room_is_kept(after, start):
    small = [Job(at, 3000, 1, 2) for at in range(0, 12 * HOUR, 1500)]
    assert replay([*small, Job(1, HOUR, 2, 16)], 2, after, HOUR).starts.get(1) == start


def test_room_idles_no_longer_than_it_is_kept():
    played = replay([Job(0, 48 * HOUR, 1, 2), Job(1, HOUR, 1, 16), Job(700, 60, 1, 2)], 1, 600, HOUR)
    assert played.starts == {0: 0, 2: 1 + 600 + HOUR}


def test_only_the_week_counts_and_a_job_that_never_starts_waits_to_its_end():
    jobs = [Job(0, 2 * HOUR, 4, 16), Job(HOUR, 9 * HOUR, 1, 8), Job(HOUR, HOUR, 1, 16)]
    figures = kept_room.measure(jobs, {0: 0, 1: 2 * HOUR}, HOUR, 5 * HOUR)
    assert figures["in use"] == 100 * (64 + 8 * 3) / (256 * 4)
    assert (figures["large.jobs"], figures["large.mean"], figures["small.mean"]) == (1, 4, 1)


def test_a_seeded_run_repeats_and_is_drawn():
    first, second = (kept_room.simulate(0, 600, HOUR, 12 * HOUR) for _ in range(2))
    assert first == second
    assert first["turns"] > 0
    drawn = kept_room_chart.draw([{"label": "some", "default": True, "means": first}])
    texts = [each.text for each in ElementTree.fromstring(drawn).findall("{*}text")]
    assert {"some (default)", f"{first['in use']:.1f}"} <= set(texts)
