import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError, UnavailableError
from f5serve.core.options import Options
from f5serve.runtime.admission import Admission


def chunk(stream, index=0, priority="live"):
    return Chunk("Hello.", Options(priority=priority), index, stream=str(stream))


def test_a_full_queue_refuses_at_once_and_takes_more_when_a_request_ends():
    admission = Admission(3)
    results = [admission.admit(chunk(stream)) for stream in "abc"]
    with pytest.raises(BusyError, match="limit of 3 requests"):
        admission.admit(chunk("d"))
    results[0].set_result(None)
    assert not admission.admit(chunk("d")).done()
    assert len(admission) == 3


@pytest.mark.parametrize(("places", "for_bulk"), [(2, 1), (8, 6), (512, 384)])
def test_part_of_the_queue_is_kept_for_live_requests(places, for_bulk):
    admission = Admission(places)
    for number in range(for_bulk):
        admission.admit(chunk(number, priority="bulk"))
    with pytest.raises(BusyError, match=f"limit of {for_bulk} bulk requests"):
        admission.admit(chunk("more", priority="bulk"))
    for number in range(for_bulk, places):
        admission.admit(chunk(number))
    assert len(admission) == places


def test_a_stream_is_never_refused_midway_by_a_full_queue_or_a_drain():
    admission = Admission(1)
    admission.admit(chunk("stream")).set_result(None)
    admission.admit(chunk("other"))
    assert not admission.admit(chunk("stream", 1)).done()
    admission.drain()
    assert not admission.admit(chunk("stream", 2)).done()
    with pytest.raises(UnavailableError, match="stopping"):
        admission.admit(chunk("new"))


@pytest.mark.parametrize("priority", ["live", "bulk"])
def test_a_later_chunk_that_arrives_first_does_not_shut_out_its_own_request(priority):
    admission = Admission(1)
    admission.admit(chunk("a", 1, priority))
    admission.admit(chunk("a", 0, priority))
    assert len(admission) == 1


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(1, 8), st.lists(st.sampled_from(["live", "bulk", "finish", "fail", "cancel"]), max_size=60))
def test_a_request_is_refused_only_when_its_kind_has_no_room_and_no_place_leaks(places, events):
    admission, held = Admission(places), []
    for_bulk = {1: 1, 2: 1, 3: 2, 4: 3, 5: 4, 6: 5, 7: 6, 8: 6}[places]
    for stream, event in enumerate(events):
        if event in ("live", "bulk"):
            bulk = sum(kind == "bulk" for _, kind, _ in held)
            if len(held) < places and (event == "live" or bulk < for_bulk):
                held.append((stream, event, admission.admit(chunk(stream, priority=event))))
            else:
                with pytest.raises(BusyError):
                    admission.admit(chunk(stream, priority=event))
        elif held:
            _, _, result = held.pop(stream % len(held))
            if event == "cancel":
                result.cancel()
            elif event == "fail":
                result.set_exception(RuntimeError())
            else:
                result.set_result(None)
        assert len(admission) == len(held)
