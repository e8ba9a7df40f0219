"""Flow control, on a simulated clock."""

import pytest

from actiscope.render.jobs import EncodedImage
from actiscope.ui.notebook.stream import Signatures, Stream, Transmission


def offer(stream, now, picture, choice="a", text=None, size=140_000, **options):
    """The plan, if something was sent. The time stands in for the index."""
    wanted = Signatures(choice, picture, text)
    plan = stream.plan(wanted, now, **options)
    if not isinstance(plan, Transmission):
        return None
    image = EncodedImage(bytes(size), "image/png" if plan.encoding == "best" else "image/jpeg")
    stream.record(now, wanted, plan, None if plan.encoding == "none" else image, now)
    return plan


def test_two_large_frames_wait_for_a_confirmation_but_a_choice_goes_ahead():
    stream = Stream()
    assert [bool(offer(stream, t / 10, t)) for t in range(4)] == [True, True, False, False]
    assert offer(stream, 0.5, 5, choice="b")
    assert not offer(stream, 0.6, 6, choice="c")
    stream.confirm(0.5, 0, 0.7)
    assert offer(stream, 0.7, 7, choice="c")


def test_small_frames_do_not_pile_up_either():
    stream = Stream()
    assert sum(bool(offer(stream, t / 10, t, size=100)) for t in range(20)) == 6


def test_a_hidden_view_is_sent_nothing():
    stream = Stream()
    stream.visible = False
    assert stream.plan(Signatures(1, 1, 1), 0) is None


def test_a_still_picture_is_sent_once_more_without_loss_and_hover_sends_no_image():
    stream, sent = Stream(), []
    for now, text in [(0, None), (0.1, "here"), (0.2, "here"), (0.4, "here"), (9, "here")]:
        plan = offer(stream, now, 1, text=text)
        stream.confirm(now, 0, now)
        sent.append(plan and plan.encoding)
    assert sent == ["fast", "none", None, "best", None]


def test_frames_follow_the_speed_of_the_link():
    stream, now = Stream(), 0
    for rate in (250_000, 10_000_000):
        for _ in range(6):
            now += 1
            size = offer(stream, now, now).max_bytes
            stream.confirm(now, 140_000 / rate, now)
        assert size / rate == pytest.approx(0.13, rel=0.01)


def test_lost_confirmations_are_written_off_at_a_roll_call():
    stream = Stream()
    assert [bool(offer(stream, now, now)) for now in (0, 1, 5)] == [True, True, False]
    assert stream.stalled(5)
    stream.write_off(5, 5)
    assert offer(stream, 5.1, 1)


def test_with_no_way_to_hear_frames_go_twice_a_second():
    stream = Stream()
    assert sum(bool(offer(stream, t / 8, t, timed=True)) for t in range(80)) == 20
