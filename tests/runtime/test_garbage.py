import gc
from concurrent.futures import Future

import pytest

from f5serve import Synthesizer


@pytest.mark.slow
def test_finished_requests_leave_no_cycles_that_hold_audio(micro_model):
    """Beside PyTorch's many objects a full collection is rare, so such cycles would gather by the gigabyte."""
    tts, text = Synthesizer.load(micro_model.model), "Hello there, my friend.\n\nAnd a second paragraph."
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        tts.speak(text, steps=1)
        assert len(list(tts.stream(text, steps=1))) > 1
        tts.speak("Yes.", steps=1)  # by its end, every thread has let go of the others
        gc.collect()
        assert not [each for each in gc.garbage if type(each) is Future]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
