"""A client of /tts/websocket, as a voice agent's would be."""

import base64
import json
from dataclasses import dataclass

from websockets.sync.client import connect

from tests.support.scripted_triton import PATIENCE

TELEPHONE = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 8_000}


def message(text="", id="a", *, more=False, **fields):
    """With the settings that the plugins repeat in each."""
    usual = {"model_id": "sonic-3", "voice": {"mode": "id", "id": "john"}, "output_format": TELEPHONE, "language": "en"}
    return json.dumps({"context_id": id, "transcript": text, "continue": more, **usual, **fields})


def socket_url(base_url, query=""):
    return f"{str(base_url).replace('http', 'ws', 1).rstrip('/')}/tts/websocket{query}"


@dataclass
class Reply:
    """The messages of one context."""

    messages: list

    def of_type(self, type):
        return [each for each in self.messages if each["type"] == type]

    @property
    def pieces(self):
        return [base64.b64decode(each["data"]) for each in self.of_type("chunk")]

    @property
    def audio(self):
        return b"".join(self.pieces)

    @property
    def words(self):
        """Each with its start and end."""
        lists = (each["word_timestamps"] for each in self.of_type("timestamps"))
        return [word for each in lists for word in zip(each["words"], each["start"], each["end"], strict=True)]

    @property
    def ending(self):
        return self.messages[-1]


class Agent:
    def __init__(self, base_url, query="", **options):
        self.socket = connect(socket_url(base_url, query), proxy=None, **{"close_timeout": 0.1, **options}).__enter__()
        self.unread = []

    def close(self):
        self.socket.close()

    def send(self, *arguments, **fields):
        self.socket.send(message(*arguments, **fields))

    def send_tokens(self, text, id="a", size=4, **fields):
        for start in range(0, len(text), size):
            self.send(text[start : start + size], id, more=True, **fields)

    def cancel(self, id="a"):
        self.socket.send(json.dumps({"context_id": id, "cancel": True}))

    def until(self, id="a", types=("done", "error")):
        """One context's messages, up to the first of these types. Those of other contexts are kept."""
        others, found, earlier = [], [], iter(self.unread)
        while not found or found[-1]["type"] not in types:
            each = next(earlier, None) or json.loads(self.socket.recv(PATIENCE))
            (found if each["context_id"] == id else others).append(each)
        self.unread = [*others, *earlier]
        return Reply(found)

    def speak(self, text="Hello there.", id="a", **fields):
        self.send(text, id, **fields)
        return self.until(id)
