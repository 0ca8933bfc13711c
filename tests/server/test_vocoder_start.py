"""The `vocoder` model's request parameter `start`, in a real Triton."""

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

pytestmark = pytest.mark.slow


def test_start_leaves_out_the_earlier_samples_and_a_bad_one_is_refused(micro_server):
    mel = triton.InferInput("mel", (1, 100, 30), "FP32")
    mel.set_data_from_numpy(np.random.default_rng(0).normal(size=(1, 100, 30)).astype(np.float32))
    with triton.InferenceServerClient(micro_server.grpc) as client:

        def vocode(**parameters):
            return client.infer("vocoder", [mel], parameters=parameters).as_numpy("waveform")[0]

        for start in (-1, 30, "7", True):
            with pytest.raises(InferenceServerException, match="start must be a whole number from 0 to 29"):
                vocode(start=start)
        assert np.array_equal(vocode(start=7), vocode()[7 * 256 :])
        assert vocode(start=29).size == 0
