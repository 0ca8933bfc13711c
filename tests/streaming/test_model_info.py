import json
from dataclasses import replace

import pytest

from f5serve.backend.parameters import read_model_info
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.streaming.model_info import F5_STOCK_MODELS, F5_TTS, ModelInfo
from f5serve.text.normaliser import Normaliser
from tests.support.texts import INSTRUCTED

OTHER = ModelInfo(
    "other", 32_000, 640, Options(3, 0.0, 0.0, 1.5), 2_000, 18.0, 0, Normaliser("zh", {"a": "b"}, "ab", 5)
)


@pytest.mark.parametrize("defaults", [OTHER.defaults, Options(steps=2), Options()])
def test_a_description_crosses_the_wire_whole_and_gains_none_of_f5s_defaults(defaults):
    info = replace(OTHER, defaults=defaults)
    assert ModelInfo.described(json.loads(json.dumps(info.describe()))) == info


def test_a_default_that_clients_would_not_learn_is_refused():
    with pytest.raises(ValueError, match="other can have no default for seed: tag it DEPLOYMENT"):
        replace(OTHER, defaults=Options(steps=2, seed=1))


def test_a_server_that_says_nothing_of_its_model_runs_f5_as_released():
    info = ModelInfo.described({"model": "demo", "engine": "torch"})
    assert (info.family, info.sample_rate, info.frame_rate, info.max_frames) == ("f5", 24_000, 93.75, 4_096)
    assert info.defaults.given() == {"steps": 16, "cfg_strength": 2.0, "sway": -1.0, "speed": 1.0}


def test_a_deployment_changes_only_what_it_names():
    info = OTHER.deployed(Settings(language="en", defaults=Options(steps=F5_TTS.defaults.steps)))
    assert (info.defaults, info.normaliser) == (Options(16, 0.0, 0.0, 1.5), Normaliser("en", {"a": "b"}, "ab", 5))


def test_stock_models_read_numbers_even_behind_an_older_server_or_repository():
    assert set(F5_STOCK_MODELS) == {"demo", *STOCK_SPECS}
    described = [{"stock": True}, {"stock": True, "language": "none"}, {"stock": False}]
    assert [ModelInfo.described(each).normaliser.language for each in described] == ["auto", "none", None]
    parameters = [{}, {"model": "demo"}, {"model": "/models/mine"}]
    assert [read_model_info(each).normaliser.language for each in parameters] == ["auto", "auto", None]


def test_what_a_model_takes_crosses_the_wire():
    assert ModelInfo.described(json.loads(json.dumps(INSTRUCTED.describe()))) == INSTRUCTED


def test_a_deployment_may_not_set_an_option_that_its_model_refuses():
    with pytest.raises(InputError, match="sway cannot be used"):
        INSTRUCTED.deployed(Settings.from_flat({"sway": -1.0}))
