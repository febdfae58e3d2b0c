import time

from torch2pb_host import steps


def test_short_job_is_silent(capsys):
    with steps.shown_steps() as step:
        step("First")
    assert not capsys.readouterr().err


def test_long_job_shows_the_step_that_it_is_in_and_those_after(capsys, monkeypatch):
    monkeypatch.setattr(steps, "QUIET_SECONDS", 0.5)
    with steps.shown_steps() as step:
        step("First")
        step("Second")
        while not (shown := capsys.readouterr().err):
            time.sleep(0.05)
        step("Third")
    assert (shown + capsys.readouterr().err).split() == ["Second...", "Third..."]
