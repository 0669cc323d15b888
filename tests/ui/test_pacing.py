"""How often a live screen is drawn, by clocks that the test winds."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from tracetui.ui import pacing

TICK = 0.1


def frames(seconds, frame_cost, news_every=None, attended=False):
    """When each frame was drawn, and how long each piece of news waited for one."""
    state = SimpleNamespace(now=100.0, cpu=0.0, last_news=0)
    pacer = pacing.Pacer(lambda: state.last_news, lambda: state.now, lambda: state.cpu)
    drawn, waits, unseen = [], [], []
    if attended:
        pacer.attend()
    for tick in range(1, round(seconds / TICK)):
        state.now = 100 + tick * TICK
        if news_every and tick % round(news_every / TICK) == 0:
            state.last_news = tick
            unseen.append(state.now)
        if pacer.is_due(playing=False):
            pacer.drawing()
            state.cpu += frame_cost
            drawn.append(state.now - 100)
            waits += [state.now - t for t in unseen]
            unseen.clear()
    return drawn, waits


@pytest.mark.parametrize("news_every", [None, TICK])
def test_steps_and_a_stream_of_output_stay_near_the_share(news_every):
    drawn, _ = frames(600, 0.02, news_every)
    assert 0.9 < len(drawn) * 0.02 / 600 / pacing.UNATTENDED_SHARE < 1.1


def test_occasional_news_is_drawn_at_once_however_dear_a_frame_is():
    drawn, waits = frames(600, 0.5, news_every=4.1)
    assert max(waits) == 0 and max(b - a for a, b in pairwise(drawn)) <= pacing.LONGEST_WAIT + TICK * 1.5


def test_a_key_quickens_the_screen_for_a_while():
    drawn, _ = frames(2 * pacing.ATTENTION_LASTS, 0.02, attended=True)
    early = sum(t < pacing.ATTENTION_LASTS for t in drawn)
    assert early > 5 * (len(drawn) - early) > 0
