import random
from collections import Counter

from tests.filter.samples import random_host, random_job
from tests.offline import NOW, Cluster
from tests.sandbox.oracle import assignments, place
from webhook.filter import ranking
from webhook.filter.fit import could_ever_fit, fit, refusal
from webhook.model.node import node_state


def test_fit_agrees_with_brute_force():
    seen = Counter()
    for seed in range(1200):
        rng = random.Random(seed)
        host = random_host(rng)
        cluster = Cluster(host.manifest())
        for number in range(6):
            job = random_job(rng, host.chip)
            if resident := job.placed(f"p{number}", cluster, host):
                assert resident.rows in assignments(host, job.shape), (seed, number)
                host.residents.append(resident)
            else:
                assert not place(host, job.shape), (seed, number)
                assert cluster.refusal(job.manifest(f"p{number}")).text
            seen[bool(resident), len(job.shape.asks) > 1] += 1
    assert min(seen.values()) > 300


def test_unequal_slices_share_an_npu_only_for_want_of_room():
    def apart(job, devices):
        slices = {}
        pairs = zip(job.shape.asks, devices, strict=True)
        return all(
            slices.setdefault(n, (ask.memory, ask.cores)) == (ask.memory, ask.cores)
            for ask, chosen in pairs
            for n in chosen
        )

    shared = 0
    for seed in range(400):
        rng = random.Random(seed)
        host = random_host(rng, "Ascend910B3")
        cluster = Cluster(host.manifest())
        for number in range(4):
            job = random_job(rng, host.chip)
            if resident := job.placed(f"p{number}", cluster, host):
                if not apart(job, resident.rows):
                    shared += 1
                    assert not any(apart(job, rows) for rows in assignments(host, job.shape)), seed
                host.residents.append(resident)
    assert shared > 20


def test_two_pods_share_a_device_in_either_order_or_in_neither():
    outcomes = Counter()
    for seed in range(1000):
        rng = random.Random(seed)
        host = random_host(rng, rng.choice(["Ascend910B3", "AMD"]), devices=1)
        jobs = [random_job(rng, host.chip, 2, count=1) for _ in range(2)]
        both = []
        for order in jobs, jobs[::-1]:
            cluster = Cluster(host.manifest())
            both.append(all(cluster.place(job.manifest(f"p{n}")) for n, job in enumerate(order)))
        assert both[0] == both[1], seed
        outcomes[both[0]] += 1
    assert min(outcomes[True], outcomes[False]) > 100


def test_cached_answers_equal_fresh_ones_through_churn(monkeypatch):
    monkeypatch.setattr(ranking, "_MOST_RANKINGS", 4)
    monkeypatch.setattr("webhook.state.changes._MOST_DEPARTED_NODES", 1)
    for seed in range(25):
        rng = random.Random(seed)
        chip = random_host(rng).chip
        cluster, names = Cluster(), [f"n{number}" for number in range(8)]
        cache, jobs = cluster.cache, [random_job(rng, chip) for _ in range(5)]
        for step in range(120):
            pod, action = rng.choice(jobs).manifest(f"p{step}"), rng.random()
            if action < 0.2:
                cluster.put(random_host(rng, chip, name=rng.choice(names)).manifest())
            elif action < 0.4 and cluster.objects:
                cluster.delete(rng.choice(list(cluster.objects.values())))
            elif action < 0.5:
                cache.reservations.advance(NOW + step)
            options = cluster.options(pod)
            demand, fresh = options.pod.demand, []
            for name, info in cache.nodes.items():
                state = node_state(info, cache.allocations(name).values())
                if placement := fit(state, demand, None, cache.mix):
                    fresh.append(
                        (placement.rank + placement.waste(state, cache.mix, (10**9, 10**9), (0, 0)), name)
                    )
                else:
                    assert options.refusal(name) == refusal(state, demand, not could_ever_fit(info, demand))
            idle = {name for _, name in fresh if not cache.allocations(name)}
            last = [(rank + 1000 * (name in idle and len(idle) <= 4), name) for rank, name in fresh]
            assert list(options.with_room()) == sorted(last), (seed, step)
            assert len(cluster.rankings._kept) <= 4
            if fresh and rng.random() < 0.3:
                cluster.reserve(pod, NOW + step + 5)
            else:
                cluster.place(pod)
