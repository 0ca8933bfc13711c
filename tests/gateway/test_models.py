"""Which Triton a request reaches, how its text is read there, and what happens when it is away."""

import string
from collections import Counter
from contextlib import closing

import pytest

from f5serve.client import protocol
from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import InputError
from f5serve.gateway.config import parse_routes
from tests.gateway.helpers import refusal, sdk, speak, upload
from tests.support.servers import wait_for
from tests.support.tone_triton import ToneTriton


@pytest.fixture
def fine_tune():
    with closing(ToneTriton(lexicon={"SQL": "sequel"})) as triton:
        yield triton


def test_a_model_name_picks_its_triton_and_any_other_gets_the_default(start, triton, fine_tune):
    http = start(triton.address, routes={"german": fine_tune.address})
    assert [model.id for model in sdk(http).models.list()] == ["f5-tts", "german"]
    assert sdk(http).models.retrieve("german").id == "german"
    for seed, model in enumerate(["german", "f5-tts", "tts-1", None]):
        speak(http, model=model, seed=seed)
    assert [call.options.seed for call in fine_tune.calls] == [0]
    assert [call.options.seed for call in triton.calls] == [1, 2, 3]


def test_a_model_is_found_in_any_case_and_a_header_says_which_spoke(start, triton, fine_tune):
    routes = {"german": fine_tune.address, "GERMAN": triton.address, "Türkçe": triton.address}
    http = start(triton.address, routes=routes)
    spoke = [speak(http, model=name).headers["x-model"] for name in (" German", "GERMAN", "türkçe", "tts-1")]
    assert spoke == ["german", "GERMAN", "T%C3%BCrk%C3%A7e", "f5-tts"]
    assert len(fine_tune.calls) == 1


class CountingTriton(ToneTriton):
    """With a large lexicon. `digest` is None for a model repository that has none."""

    def __init__(self, spoken, digest, port=0):
        self.asked, self.digest = Counter(), digest
        super().__init__(port, lexicon={f"word{index}": "word" for index in range(2_000)} | {"SQL": spoken})

    def ModelConfig(self, request, context):
        self.asked[request.name] += 1
        reply = super().ModelConfig(request, context)
        if self.digest:
            reply.config.parameters[protocol.DEPLOYMENT_DIGEST].string_value = self.digest
        return reply


@pytest.mark.parametrize("digest", ["one", None])
def test_a_large_lexicon_is_fetched_only_when_it_has_changed(digest):
    with closing(CountingTriton("sequel", digest)) as triton, closing(GrpcClient(triton.address)) as client:
        assert [client.describe()["lexicon"]["SQL"] for _ in range(20)] == ["sequel"] * 20
        assert triton.asked == {protocol.MODEL: 2, protocol.STREAM_MODEL: 19 if digest else 1}
        if digest:
            triton.deployment["lexicon"]["SQL"], triton.digest = "squeal", "two"
            assert client.describe()["lexicon"]["SQL"] == "squeal"
        triton.close()
        assert not client.ready()
        with closing(CountingTriton("ess queue ell", digest, triton.port)):
            wait_for(client.ready, "the new Triton")
            assert client.describe()["lexicon"]["SQL"] == "ess queue ell"


def test_numbers_are_read_in_the_language_of_the_request_the_voice_or_the_deployment(start, triton, fine_tune):
    http = start(triton.address, routes={"tuned": fine_tune.address})
    upload(http, "german", language="de")

    def said(text, server=triton, **fields):
        assert speak(http, text, **fields).status_code == 200
        return server.calls[-1].text

    assert said("47 apples.") == "forty-seven apples."
    assert said("共有47人") == "共有四十七人"
    assert said("47 Äpfel.", voice="german") == "47 Äpfel."
    assert said("47 apples.", voice="german", language="en") == "forty-seven apples."
    assert said("47 SQL.", fine_tune, model="tuned") == "47 sequel."


def test_the_operator_can_turn_off_a_stock_models_reading_of_numbers(start):
    with closing(ToneTriton(stock=True, language="none")) as triton:
        speak(start(triton.address), "47 apples.")
    assert triton.calls[0].text == "47 apples."


def test_text_that_the_model_cannot_say_is_refused_before_the_stream_starts(start):
    with closing(ToneTriton(alphabet=string.ascii_letters)) as triton:
        assert "ω" in refusal(speak(start(triton.address), "Hello. " + "Γεια σου κόσμε ω ω ω ω. " * 9), 400)
        assert not triton.calls


def test_one_model_that_is_down_stops_no_other(start, triton, fine_tune):
    http = start(triton.address, routes={"tuned": fine_tune.address})
    fine_tune.close()
    assert speak(http, model="tuned").status_code == 503
    assert "response_format must be" in refusal(speak(http, model="tuned", response_format="wma"), 400)
    assert speak(http).status_code == http.get("/ready").status_code == 200


@pytest.mark.slow
def test_the_gateway_outlives_triton_and_follows_its_new_settings(start, fine_tune):
    http = start(fine_tune.address)
    assert speak(http).status_code == 200
    fine_tune.close()
    refused = speak(http)
    assert str(fine_tune.port) not in refusal(refused, 503)
    assert refused.headers["retry-after"] == "1"
    assert (http.get("/health").status_code, http.get("/ready").status_code) == (200, 503)
    with closing(ToneTriton(fine_tune.port, language="en")) as restarted:
        wait_for(lambda: http.get("/ready").status_code == 200, "the new Triton")
        wait_for(
            lambda: speak(http, "2 of SQL.").is_success and restarted.calls[-1].text == "two of SQL.", "its settings"
        )


def test_routes_are_parsed_or_refused():
    assert parse_routes(["de = a:1,b:2", "fi=c"]) == {"de": "a:1,b:2", "fi": "c"}
    for entries in (["de"], ["=a:1"], ["de=a", "de=b"], ["f5-tts=a"], ["d\ne=a"]):
        with pytest.raises(InputError, match=r"NAME=HOST|twice|control"):
            parse_routes(entries)
