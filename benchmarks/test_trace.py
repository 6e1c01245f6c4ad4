"""Plays a tiny made-up list in the trace's format, since the trace itself is not shipped."""

import dataclasses
import random
from xml.etree import ElementTree

from benchmarks import trace, trace_chart, trace_live
from benchmarks.rig import SMALL, Rig


def test_the_replay_fills_a_cluster_and_agrees_with_the_real_scheduler(tmp_path):
    chance = random.Random(1)
    nodes = [
        f"n{number},{chance.choice([96, 128])}000,262144,{chance.choice([2, 8])}" for number in range(21)
    ]
    (tmp_path / trace.NODES).write_text("\n".join(["sn,cpu_milli,memory_mib,gpu", *nodes]))
    pods = ["4000,8192,1,300", "4000,8192,1,470", "12000,16384,1,1000", "16000,16384,2,1000", "2000,1024,0,0"]
    for name in trace.TARGETS:
        lines = ["cpu_milli,memory_mib,num_gpu,gpu_milli", *pods * 4]
        (tmp_path / f"openb_pod_list_{name}.csv").write_text("\n".join(lines))
    with Rig(dataclasses.replace(SMALL, calls=2), hami=None, trace=tmp_path) as rig:
        trace.run(rig)
        trace_live.run(rig)  # It raises if the real scheduler gives another figure.
    figures = {figure.key: figure.value for figure in rig.results.figures}
    assert 70 < figures["trace.default"] <= 100
    assert 50 < figures["trace.part.npugate"] <= 100
    assert ElementTree.fromstring(trace_chart.draw(rig.results.raw["trace"])).findall("{*}line")
