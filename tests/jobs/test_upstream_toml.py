import random
import re
from pathlib import Path

import pytest

from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.jobs.upstream_toml import MAIN, read_upstream_toml


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text="", **how):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **how)
    return path


def read(text, name="job.toml", **how):
    return read_upstream_toml(write(name, text, **how))


def test_keys_become_options_and_a_voice_has_its_own_speed(caplog):
    write("a.wav")
    top = "nfe_step = 32\ncfg_strength = 0\nsway_sampling_coef = -0.5\nspeed = 2\nremove_silence = false\n"
    job = read(top + 'gen_text = "Café"\n[voices.a]\nref_audio = "a.wav"\nref_text = " "\nspeed = 0.8')
    assert job.options == Options(steps=32, cfg_strength=0.0, sway=-0.5, speed=2.0)
    assert job.voice("a") == (Path("a.wav"), "", Options(speed=0.8))
    assert job.voice(MAIN) == (None, "", Options())
    assert job.source() == ("Café", None) and not caplog.messages


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_is_the_same(encoding):
    text = write("texts/a.txt")
    job = read("gen_text = 'Un café, s’il vous plaît.'\ngen_file = 'texts\\a.txt'\n", encoding=encoding, newline="\r\n")
    assert job.source() == (None, text) and job.values["gen_text"] == "Un café, s’il vous plaît."


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("a.wav", ["a.wav", "src/infer/examples/multi/a.wav"]),
        ("infer/examples/basic/a.wav", ["src/infer/examples/basic/a.wav", "src/infer/examples/multi/a.wav"]),
    ],
)
def test_a_path_is_looked_for_where_upstream_looks_and_then_beside_the_file(name, places):
    job = read(f'ref_audio = "{name}"', "src/infer/examples/multi/job.toml")
    for place in list(map(write, places)):
        assert job.voice(MAIN).audio.samefile(place)
        place.unlink()
    with pytest.raises(InputError, match=f"ref_audio names '{name}', which is neither"):
        job.voice(MAIN)


@pytest.mark.parametrize(
    ("text", "output"),
    [("", None), ("output_file = 'a.wav'", "tests/a.wav"), ("output_dir = 'out'", "out/speech.wav")],
)
def test_the_output(text, output):
    assert read(text).output == (output and Path(output))


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("model = 'F5TTS_Base'\nckpt_file = ''", {"model": "F5TTS_Base"}),
        ("model = 'F5TTS_Base'\nckpt_file = 'my.pt'", {"model": "my.pt", "config": "F5TTS_Base"}),
        (
            "ckpt_file = 'my.pt'\nvocab_file = 'hf://a/b/c'",
            {"model": "my.pt", "config": "F5TTS_v1_Base", "vocab": "hf://a/b/c"},
        ),
        ("ckpt_file = 'my.pt'\nmodel_cfg = 'my.yaml'", {"model": "my.pt", "config": "my.yaml"}),
        ("load_vocoder_from_local = true", {"vocoder": "../checkpoints/vocos-mel-24khz"}),
        ("model = 'E2TTS_Base'\nckpt_file = 'my.pt'", {"model": "my.pt", "config": "E2TTS_Base"}),
        ("model = 'F5TTS_Base'\nvocoder_name = 'bigvgan'", {"model": "F5TTS_Base_bigvgan", "vocoder": "bigvgan"}),
        (
            "model = 'F5TTS_Base'\nckpt_file = 'my.pt'\nvocoder_name = 'bigvgan'\nload_vocoder_from_local = true",
            {
                "model": "my.pt",
                "config": "F5TTS_Base_bigvgan",
                "vocoder": "../checkpoints/bigvgan_v2_24khz_100band_256x",
            },
        ),
    ],
)
def test_the_model(text, settings):
    write("my.pt"), write("my.yaml")
    assert read(text).model_settings() == settings


def test_each_key_that_has_no_effect_is_named(caplog):
    idle = "remove_silence = true\nsave_chunk = true\ntarget_rms = 0.2\ncross_fade_duration = 0.15\nfix_duration = 9\n"
    read(idle + "nfe_steps = 8\n[voices.main]\nref_audio = 'a.wav'\nnfe_step = 8\nmood = 'sad'")
    named = [re.fullmatch(r"job.toml: (\S+) is not used\W .+", message)[1] for message in caplog.messages]
    assert named == [
        *re.findall(r"(\w+) =", idle),
        "nfe_steps",
        "voices.main.nfe_step",
        "voices.main.mood",
        "voices.main",
    ]


def test_tags_choose_the_voices_that_upstream_would(caplog):
    job = read("[voices.town]\nref_audio = 'a'\n[voices.'町']\nref_audio = 'b'")
    text = "A [town] b[町]c [Town] d [pause:1s] [voice:me] [see](http://a) [main](aside)"
    assert job.tagged(text) == (
        "A [voice:town] b[voice:町]c [voice:main] d [pause:1s] [voice:me] [see](http://a) [voice:main](aside)"
    )
    assert len(caplog.messages) == 1 and "no voice for the tag [Town]" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('a = 1\nref_audio = "C:\\Users\\me.wav"', r"not valid TOML.*line 2.*single quotes"),
        ("model: F5TTS_Base", "not valid TOML.*line 1"),
        ("nfe_step = 0", "nfe_step must be a whole number from 1 to 128"),
        ("speed = '1'", "speed must be a number"),
        ("gen_text = 5", "gen_text must be text in quotes"),
        ("voices = ['a']", "voices must be tables"),
        ("[voices]\na = 'a.wav'", "voices.a must be a table"),
        ("[voices.a]\nref_text = ''", "voices.a has no ref_audio"),
        ("[voices.a]\nref_audio = 'a'\nspeed = nan", "voices.a.speed must be"),
        ("gen_text = ''", "has no gen_text or gen_file"),
        ("gen_text = 'a'\nvocoder_name = 'hifigan'", "must be vocos or bigvgan"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(InputError, match=f"job.toml.*{cause}"):
        job = read(text)
        job.source(), job.model_settings()


def test_any_values_are_read_or_refused():
    keys = "model ckpt_file ref_audio ref_text gen_text gen_file output_dir output_file speed nfe_step voices voices.a"
    keys = [*keys.split(), "voices.a.ref_audio", "voices.a.speed", "remove_silence", "load_vocoder_from_local"]
    values = [
        "1",
        "1.5",
        "true",
        "''",
        "'a'",
        '"\\u0000"',
        "'~nobody-here/a'",
        f"'{'a' * 5_000}'",
        "[]",
        "{}",
        "12:00:00",
    ]
    chance, outcomes = random.Random(0), set()
    for _ in range(300):
        try:
            job = read("\n".join(f"{key} = {chance.choice(values)}" for key in chance.sample(keys, 2)))
            _ = job.options, job.output, job.model_settings(), *map(job.voice, job.voices), job.source()
            outcomes.add("read")
        except InputError as error:
            outcomes.add("refused" if "job.toml" in str(error) else str(error))
    assert outcomes == {"read", "refused"}


def test_what_still_holds_for_another_model(caplog):
    job = read("vocoder_name = 'bigvgan'\nckpt_file = 'gone.pt'")
    assert job.settings_for("my.pt") == {"model": "my.pt", "vocoder": "bigvgan"}
    assert job.settings_for("F5TTS_Base")["model"] == "F5TTS_Base_bigvgan"
    assert read("vocoder_name = 'vocos'\nload_vocoder_from_local = true").settings_for("my.pt") == {}
    assert "load_vocoder_from_local is not used" in caplog.text
    with pytest.raises(InputError, match="must be vocos or bigvgan"):
        read("vocoder_name = 'hifigan'").settings_for("my.pt")
