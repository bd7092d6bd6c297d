import threading

from da_keras import progress


def test_only_a_long_wait_shows_a_clock(caplog, monkeypatch):
    shown, bar = threading.Event(), progress.bar
    monkeypatch.setattr(progress, "bar", lambda *given, **more: shown.set() or bar(*given, **more))
    monkeypatch.setattr(progress, "_PATIENCE", 1000)
    with caplog.at_level("INFO", "da_keras"):
        with progress.waiting("Quick"):
            pass
        assert not shown.is_set()
        monkeypatch.setattr(progress, "_PATIENCE", 0)
        with progress.waiting("Slow"):
            assert shown.wait(60)
