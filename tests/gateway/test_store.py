"""The voice store on disk: kills, sharing, damage and its format."""

import hashlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile

from f5serve.core.errors import SetupError
from f5serve.gateway.keys import OPERATOR, Keys
from f5serve.gateway.voices.folder import Folder, open_voice
from f5serve.gateway.voices.store import VoiceStore
from f5serve.gateway.voices.upload import VoiceUpload
from f5serve.gateway.voices.voice import NameTakenError, VoiceLimitError
from tests.gateway.helpers import JOHN, LINDA, VOICES, WORDS, refusal, speak, upload
from tests.support.disk import room_for

HERE = Path(__file__).parent
OLD = (soundfile.info(JOHN).frames, WORDS, 7)
NEW = (soundfile.info(LINDA).frames, f"{WORDS} Yes.", 9)


def sent(version):
    return VoiceUpload(None, JOHN if version == OLD else LINDA, version[1], {"steps": version[2]})


def stored(store):
    voice, clip = store.load(OPERATOR, "mine")
    return len(clip.samples), clip.transcript, voice.options["steps"]


@pytest.mark.slow
def test_a_kill_at_any_point_of_a_write_leaves_the_old_voice_or_the_new(tmp_path):
    VoiceStore(tmp_path / "store").create(OPERATOR, "mine", sent(OLD))
    writer = [sys.executable, HERE / "killed_writer.py", tmp_path / "store", tmp_path / "left", LINDA, NEW[1]]
    subprocess.run(writer, check=True, cwd=tmp_path)
    assert list(tmp_path.rglob("*.part"))
    outcomes = []
    for root in (tmp_path / "left").iterdir():
        store = VoiceStore(root)
        outcomes.append(stored(store))
        assert [voice.name for voice in store.voices(OPERATOR)] == ["mine", "john", "ljspeech"]
        store.replace(OPERATOR, "mine", sent(OLD))  # the dead writer's lock is free
        assert not list(root.rglob("*.part"))
        store.delete(OPERATOR, "mine")
    assert set(outcomes) == {OLD, NEW}
    assert min(outcomes.count(OLD), outcomes.count(NEW)) > 3


def test_a_full_disk_is_the_operators_problem_and_leaves_the_old_voice(tmp_path):
    store = VoiceStore(tmp_path)
    store.create(OPERATOR, "mine", sent(OLD))
    with pytest.raises(SetupError, match="cannot be written") as refused, room_for(200_000):
        store.replace(OPERATOR, "mine", sent(NEW))
    assert str(tmp_path) not in str(refused.value)
    assert stored(store) == OLD
    assert not list(tmp_path.rglob("*.part"))


def test_a_reader_never_sees_half_of_a_replacement(tmp_path):
    VoiceStore(tmp_path).create(OPERATOR, "mine", sent(OLD))

    def rewrite(version):
        for _ in range(10):
            VoiceStore(tmp_path).replace(OPERATOR, "mine", sent(version))

    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(rewrite, version) for version in (OLD, NEW)]
        seen = {stored(VoiceStore(tmp_path))}
        while not all(writer.done() for writer in writers):
            seen.add(stored(VoiceStore(tmp_path)))
    assert [writer.result() for writer in writers] == [None, None]
    assert seen <= {OLD, NEW}


@pytest.mark.parametrize(("names", "error"), [("aaaaaa", NameTakenError), ("abcdef", VoiceLimitError)])
def test_racing_writers_cannot_share_a_name_or_pass_the_limit(tmp_path, names, error):
    with ThreadPoolExecutor(len(names)) as threads:
        tries = [threads.submit(VoiceStore(tmp_path, 1).create, "key", name, sent(OLD)) for name in names]
    assert sorted(isinstance(each.exception(), error) for each in tries) == [False] + [True] * 5


def test_gateways_that_share_a_store_see_each_change_at_once(start, triton):
    one, other = start(triton.address), start(triton.address)
    upload(one)
    speak(other, voice="mine")
    one.put(f"{VOICES}/mine", data={"transcript": WORDS}, files={"audio_sample": LINDA.read_bytes()})
    speak(other, voice="mine")
    assert [len(call.clip.samples) for call in triton.calls] == [OLD[0], NEW[0]]
    one.delete(f"{VOICES}/mine")
    assert speak(other, voice="mine").status_code == 404


def test_a_damaged_voice_is_named_hides_no_other_and_can_be_deleted(start, triton, tmp_path):
    http = start(triton.address)
    id, _ = (upload(http, name).json()["id"] for name in ("damaged", "sound"))
    file = tmp_path / "voices" / OPERATOR / f"{id}.zip"
    file.write_bytes(file.read_bytes()[:1_000])
    assert f"{id}.zip cannot be read" in refusal(speak(http, voice="damaged"), 500)
    assert [voice["name"] for voice in http.get(VOICES).json()["voices"]] == ["sound", "john", "ljspeech"]
    assert http.delete(f"{VOICES}/damaged").json()["id"] == id


def test_a_voice_with_an_option_of_a_later_release_names_it_and_is_left_alone(start, triton, tmp_path):
    http = start(triton.address)
    file = tmp_path / "voices" / OPERATOR / f"{upload(http, 'later').json()['id']}.zip"
    with open_voice(file) as (voice, read_clip):
        Folder(tmp_path / "voices", OPERATOR).save_voice(file, replace(voice, options={"depth": 1}), read_clip())
    stored = file.read_bytes()
    assert "options that this f5serve lacks: depth. Upgrade" in refusal(speak(http, voice="later"), 500)
    assert file.read_bytes() == stored


def test_a_store_of_a_later_format_is_refused_and_left_alone(tmp_path):
    store = VoiceStore(tmp_path)
    (tmp_path / "store.json").write_text('{"format": 2}')
    for attempt in (lambda: VoiceStore(tmp_path), lambda: store.create(OPERATOR, "mine", sent(OLD))):
        with pytest.raises(SetupError, match=r"format 2.*Upgrade"):
            attempt()
    assert (tmp_path / "store.json").read_text() == '{"format": 2}'
    assert not list(tmp_path.rglob("*.zip"))


def test_a_store_of_format_1_opens_whole(start, triton, tmp_path):
    """Users have stores like this one, so it must never be written again."""
    shutil.copytree(HERE / "stored_format_1", tmp_path / "voices")
    http = start(triton.address, keys=Keys("ann:new-secret, unnamed-secret"))
    http.headers["Authorization"] = "Bearer new-secret"
    own, shared = http.get(VOICES).json()["voices"][:2]
    assert (own["name"], own["aliases"], own["editable"]) == ("Zoë/小明", ["alloy"], True)
    assert own["options"] == {"language": "de", "speed": 1.5, "steps": 7, "cfg_strength": 1.0, "sway": 0.0}
    assert (shared["name"], shared["editable"]) == ("house", False)
    for voice in (own["name"], own["id"], "alloy", "house"):
        assert speak(http, voice=voice).status_code == 200
    http.headers["Authorization"] = "Bearer unnamed-secret"
    assert speak(http, voice="private").status_code == 200
    clips = {(call.clip.transcript, hashlib.sha256(call.clip.samples).hexdigest()[:16]) for call in triton.calls}
    assert clips == {("Good morning.", "e053052330c010be")}
