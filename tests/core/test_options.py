import json
import math
from dataclasses import replace

import numpy as np
import pytest

from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.streaming.model_info import F5_TTS


@pytest.mark.parametrize(
    ("record", "name", "value", "limit"),
    [
        (Options, "steps", 0, "from 1 to 128"),
        (Options, "steps", 2.5, "a whole number"),
        (Options, "steps", True, "a whole number"),
        (Options, "speed", math.nan, "from 0.25 to 4.0"),
        (Options, "speed", "1", "a number"),
        (Options, "duration", math.inf, "from 0.1 to 36000"),
        (Options, "seed", -1, "from 0 to"),
        (Options, "priority", "urgent", "live, bulk"),
        (Options, "language", "../en", "such as en"),
        (Settings, "precision", "int8", "bf16, fp8"),
        (Settings, "frame_budget", 8_191, "from 8192"),
        (Settings, "cfg_strength", -1, "from 0.0 to 10.0"),
        (Settings, "speed", math.nan, "from 0.25 to 4.0"),
    ],
)
def test_a_bad_value_is_refused_with_its_name_and_limit(record, name, value, limit):
    with pytest.raises(InputError, match=f"{name} must be.*{limit}"):
        Settings.from_flat({name: value}) if record is Settings else record(**{name: value})


def test_a_limit_that_crossed_the_wire_as_float32_is_accepted():
    assert Options(duration=float(np.float32(0.1)), speed=float(np.float32(0.25))).speed == 0.25


def test_an_option_is_given_only_if_it_was_named_whatever_its_value():
    assert Options().given() == {}
    assert replace(Options(steps=16), speed=1.0, seed=0).given() == {"steps": 16, "speed": 1.0, "seed": 0}


def test_defaults_fill_what_was_not_given_and_then_count_as_given():
    filled = Options(steps=16).over(F5_TTS.deployed(Settings.from_flat({"steps": 32, "cfg_strength": 0.0})).defaults)
    assert filled.given() == {"steps": 16, "cfg_strength": 0.0, "sway": -1.0, "speed": 1.0}


def test_settings_cross_to_another_process_whole():
    settings = Settings("demo", chunk_seconds=5, language="German", defaults=Options(sway=0.0))
    assert Settings.from_flat(json.loads(json.dumps(settings.flat()))) == settings


def test_a_seed_is_drawn_only_when_there_is_none():
    assert Options(seed=0).seeded().seed == 0
    assert len({Options().seeded().seed for _ in range(5)}) > 1


@pytest.mark.parametrize(
    ("given", "kept"), [("", None), (" \r\n\ufeff", None), (" Be\n\tcalm. ", "Be calm.")], ids=ascii
)
def test_instructions_are_put_on_one_line_and_a_blank_is_not_given(given, kept):
    assert Options(instructions=given).given().get("instructions") == kept


@pytest.mark.parametrize(
    ("given", "cause"),
    [(7, "must be a string"), ("Caf\udce9", "not valid Unicode at character 4"), ("a" * 20_001, "limit is 20,000")],
    ids=range(3),
)
def test_instructions_that_no_model_could_take_are_refused(given, cause):
    with pytest.raises(InputError, match=f"instructions .*{cause}"):
        Options(instructions=given)
