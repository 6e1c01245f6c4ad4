"""Room that is reserved in vain comes back into use."""

from msgspec.structs import replace

from tests.offline import C910, DEFAULTS, NOW, Cluster
from tests.sandbox.manifests import node
from webhook.model.group import alone
from webhook.planning.long_waiters import LongWaiters
from webhook.scheduler.reservations import Reservations
from webhook.wire.times import write_time


def test_large_pods_do_not_hand_idle_devices_to_each_other_for_ever():
    cluster = Cluster(node("n", C910, 16), settings=replace(DEFAULTS, reserve_for=600))
    cluster.add({C910: 2})
    for _ in range(3):
        cluster.put(cluster.pod({C910: 16}, schedulerName="npugate"))
    waiters = LongWaiters(cluster.rankings, lambda pod: alone(pod, {"n"}))
    small, had_room = cluster.pod({C910: 2}), []
    small["metadata"]["creationTimestamp"] = write_time(NOW)
    for seconds in 0, 599, 600, 659, 670:
        cluster.cache.reservations.advance(NOW + seconds)
        Reservations(cluster.cache).review_waiters(waiters, NOW + seconds)
        had_room.append(cluster.options(small).best() is not None)
    assert had_room == [False, False, True, True, False]
