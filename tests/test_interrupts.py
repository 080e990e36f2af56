import signal

import pytest

from dist_pg import interrupts


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_end_of_a_deferred_block(number):
    before, reached = signal.getsignal(number), []
    with pytest.raises(KeyboardInterrupt), interrupts.raising():
        with interrupts.deferred():
            signal.raise_signal(number)
            reached.append("inside")
        reached.append("after")
    assert reached == ["inside"]
    assert signal.getsignal(number) is before
