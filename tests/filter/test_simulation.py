import random

from tests.filter.samples import random_host, random_job
from tests.offline import C910, Cluster
from tests.sandbox.manifests import node
from webhook.filter.options import Options
from webhook.filter.simulation import Simulation


def answers(simulation, members):
    options = (Options(simulation, member) for member in members)
    return [(list(each.fitting()), [each.refusal(name) for name in sorted(each.nodes)]) for each in options]


def test_a_what_if_answers_as_the_cache_would_and_leaves_it_alone():
    for seed in range(60):
        rng = random.Random(seed)
        chip = random_host(rng).chip
        hosts = [random_host(rng, chip, name=f"n{number}") for number in range(3)]
        still, real = (Cluster(*(host.manifest() for host in hosts)) for _ in range(2))
        for cluster in still, real:
            cluster.quota({f"limits.huawei.com/{chip}-core": 400, "limits.amd.com/gpucores": 400})
        jobs = [random_job(rng, chip) for _ in range(3)]
        members = [still.group(job.manifest("probe")).members[0] for job in jobs]
        simulation, placed = Simulation(still.rankings), []
        before = answers(simulation, members)
        for step in range(12):
            pod = rng.choice(jobs).manifest(f"p{step}")
            if placed and rng.random() < 0.3:
                gone, allocation = placed.pop(rng.randrange(len(placed)))
                real.delete(gone)
                simulation.remove(allocation)
            elif allocation := real.place(pod):
                placed.append((pod, allocation))
                simulation.place(allocation)
            assert answers(simulation, members) == answers(Simulation(real.rankings), members), (seed, step)
        assert answers(Simulation(still.rankings), members) == before
        simulation.roll_back(0)
        assert answers(simulation, members) == before


def test_a_node_that_is_taken_away_takes_its_pods_quota_with_it():
    cluster = Cluster(node("a", C910, 2), node("b", C910, 2))
    cluster.quota({f"limits.huawei.com/{C910}-memory": 131072})
    cluster.add({C910: 2}, on="a")
    simulation, [member] = Simulation(cluster.rankings), cluster.group(cluster.pod({C910: 2})).members
    assert Options(simulation, member).best() is None
    simulation.without_node("a")
    assert list(Options(simulation, member).fitting()) == ["b"]
