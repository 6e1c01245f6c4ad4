"""The pace of the event FilteringFailed."""

from types import SimpleNamespace

import pytest

from webhook.scheduler.refusal_events import RefusalEvents

BURST = [f"pod-{number}" for number in range(200)]


class Written(list):
    def record(self, pod, reason, message, warning):
        assert (reason, warning) == ("FilteringFailed", True)
        self.append((pod.uid, message))


def refuse(events, uids, message):
    for uid in uids:
        events.record(SimpleNamespace(uid=uid), message)


@pytest.fixture
def written():
    return Written()


@pytest.fixture
def events(written):
    """Just after a burst."""
    events = RefusalEvents(written)
    refuse(events, BURST, "full")
    return events


def test_a_burst_gets_fifty_at_once_and_the_rest_at_ten_a_second(events, written):
    assert [uid for uid, _ in written] == BURST[:50]
    for second in range(1, 20):
        events.advance(1, set(BURST))
        assert len(written) == min(50 + 10 * second, 200)
    assert sorted(written) == sorted((uid, "full") for uid in BURST)


def test_a_new_pod_passes_a_backlog_whose_reasons_keep_changing(events, written):
    refuse(events, ["new"], "too large")
    refuse(events, BURST, "still full")
    events.advance(0.1, {*BURST, "new"})
    assert written[50:] == [("new", "too large")]


def test_only_the_latest_reason_of_a_pod_that_still_waits_is_written(events, written):
    for message in "fuller", "fullest":
        refuse(events, BURST, message)
    events.advance(60, {BURST[0], BURST[-1]})
    assert written[50:] == [(BURST[-1], "fullest"), (BURST[0], "fullest")]


def test_a_quiet_hour_saves_up_no_more_than_fifty(events, written):
    events.advance(3600, set(BURST))
    assert len(written) == 100
