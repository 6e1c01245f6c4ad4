import pytest

from tests.offline import Cluster, run
from webhook.cli.main import main


def help_of(capsys, *words):
    with pytest.raises(SystemExit):
        main([*words, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("command", ["check", "top", "explain", "audit", "cordon", "snapshot", "plan drain"])
def test_only_a_role_offers_the_schedulers_flags(capsys, command):
    text = help_of(capsys, *command.split())
    assert ("--config" in text, "--evict-partial-gangs" in text) == (True, False)
    assert "--evict-partial-gangs" in help_of(capsys, "serve", "scheduler")


def test_a_flag_that_is_not_offered_still_works(capsys, tmp_path):
    snapshot = Cluster().save(tmp_path / "cluster.json")
    assert run(capsys, "top", "--evict-partial-gangs", "--reserve-after=0", "--snapshot", snapshot)[0] == 0
