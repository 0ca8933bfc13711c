import base64
import io
import json
import socket

import av
import httpx2
import numpy as np
import openai
import psutil
import soundfile
from prometheus_client.parser import text_string_to_metric_families

from f5serve import demo

SPEECH = "/v1/audio/speech"
VOICES = "/v1/audio/voices"
JOHN, WORDS = demo.clip("john")
LINDA, LINDAS_WORDS = demo.clip("ljspeech")
SEVERAL_CHUNKS = (
    "Thanks for calling us. We are open from Monday to Friday, and on most Saturdays too. "
    "Please leave your name after the tone, and we will ring you back as soon as we can. "
    "If your question is about an order, have its number ready, since that saves us both some time. "
    "You can also write to us, and we answer most letters within a day."
)


def sentences(count):
    return "The quick brown fox jumps over the lazy dog, and then runs home across the fields. " * count


def connect(url):
    return httpx2.Client(base_url=url, timeout=120, trust_env=False, verify=False)  # loading certificates is slow


def sdk(http, key="unused", kind=openai.OpenAI):
    return kind(base_url=http.base_url.join("/v1"), api_key=key, max_retries=0)


def speak(http, text="Hello there.", **fields):
    return http.post(SPEECH, json={"input": text, "response_format": "pcm", **fields})


def streaming(http, text, **fields):
    return http.stream("POST", SPEECH, json={"input": text, "response_format": "pcm", **fields})


def by_hand(http, text=""):
    """A connection that has sent `text`."""
    connection = socket.create_connection((http.base_url.host, http.base_url.port), timeout=60)
    connection.sendall(text.encode())
    return connection


def post_by_hand(http, body, length=None, key=""):
    headers = f"Host: x\r\nAuthorization: Bearer {key or '-'}\r\nContent-Length: {length or len(body)}"
    return by_hand(http, f"POST {SPEECH} HTTP/1.1\r\n{headers}\r\n\r\n{body}")


def as_key(key):
    return {"Authorization": f"Bearer {key}"}


def upload(http, name="mine", clip=JOHN, transcript=WORDS, **fields):
    audio = clip if isinstance(clip, bytes) else clip.read_bytes()
    return http.post(VOICES, data={"name": name, "transcript": transcript, **fields}, files={"audio_sample": audio})


def inline(clip, transcript=WORDS):
    audio = clip if isinstance(clip, bytes) else clip.read_bytes()
    return {"reference_audio": base64.b64encode(audio).decode(), "reference_text": transcript}


def wav(samples, rate=24_000, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, **{"format": "WAV", "subtype": "FLOAT", **options})
    return file.getvalue()


def pcm(data):
    return np.frombuffer(data, "<i2") / 32_767


def decoded(data, format, rate=24_000):
    """The samples and their rate, as FFmpeg's players find them. Only headerless formats are told `rate`."""
    if format == "pcm":
        return pcm(data), rate
    if subtype := {"mulaw": "ULAW", "alaw": "ALAW", "f32le": "FLOAT"}.get(format):
        return soundfile.read(io.BytesIO(data), format="RAW", subtype=subtype, channels=1, samplerate=rate)
    with av.open(io.BytesIO(data)) as container:
        to_float = av.AudioResampler("flt")
        frames = [each for frame in container.decode(audio=0) for each in to_float.resample(frame)]
    assert frames[0].layout.nb_channels == 1
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def seconds(data, format, rate=24_000):
    samples, rate = decoded(data, format, rate)
    return len(samples) / rate


def events(body):
    blocks = body.decode().split("\n\n")
    assert blocks.pop() == "" and all(block.startswith("data: ") for block in blocks)
    return [json.loads(block.removeprefix("data: ")) for block in blocks]


def refusal(response, status):
    """The message of an error, once its status and OpenAI's shape have been checked."""
    assert response.status_code == status, response.text[:500]
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error["message"]


def metric(http, name, **labels):
    """The sum of the gateway's samples that have this name and these labels."""
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if labels.items() <= sample.labels.items())
    return sum(sample.value for sample in samples if sample.name == f"f5serve_gateway_{name}")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_same_speech(one, other):
    """Of pcm. Batching changes only the rounding."""
    one, other = pcm(one), pcm(other)
    assert len(one) == len(other) and other.std() > 1e-3
    assert np.std(one - other) < 0.05 * other.std()
