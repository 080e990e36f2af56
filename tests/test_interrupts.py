import signal

import pytest

from dist_pg.process import interrupts


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_waits_for_the_end_of_a_deferred_block(number):
    before, reached = signal.getsignal(number), []
    with pytest.raises(KeyboardInterrupt), interrupts.raising():
        with interrupts.deferred():
            signal.raise_signal(number)
            reached.append("inside")
        reached.append("after")
    assert reached == ["inside"]
    assert signal.getsignal(number) is before


def test_a_held_signal_is_not_lost_when_the_block_fails():
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        signal.raise_signal(signal.SIGINT)
        raise ValueError


def test_under_nohup_a_closed_terminal_changes_nothing():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with interrupts.raising(), interrupts.deferred():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)
