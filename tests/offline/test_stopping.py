"""SIGTERM inside an offline iteration. The slow suite sends SIGKILL, to every kind of run."""

import signal

import pytest

from munchausen.offline import OfflineLoop
from tests.helpers import result
from tests.offline import tasks


@pytest.mark.costly
def test_sigterm_in_mid_iteration_saves_and_the_run_resumes_exactly(reach, tmp_path, monkeypatch, capsys):
    # Each call makes two updates, so the stop falls inside both the second iteration and the actor's first turn.
    settings = tasks.MLP | {"Awr.critic_updates": 4, "Awr.actor_updates": 6}
    tasks.train("awr", reach, tmp_path / "unbroken", settings, env="none")
    original = OfflineLoop.advance

    def advance_and_signal(loop, state, until):
        state = original(loop, state, until)
        if state.updates == 6:
            signal.raise_signal(signal.SIGTERM)
        return state

    monkeypatch.setattr(OfflineLoop, "advance", advance_and_signal)
    with pytest.raises(SystemExit) as stop:
        tasks.train("awr", reach, tmp_path / "stopped", settings, env="none")
    assert stop.value.code == 128 + signal.SIGTERM
    tasks.train("awr", reach, tmp_path / "stopped", settings, env="none")
    assert "Resuming at step 6, in iteration 1." in capsys.readouterr().out
    assert result(tmp_path / "stopped") == result(tmp_path / "unbroken")
