"""A Whisper model from the hub or a folder."""

from pathlib import Path

import numpy as np

from f5serve.audio.decode import resample
from f5serve.core.errors import InputError, SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.languages import bare_language

_PROMPT_TOKENS = 4  # the start, the language, the task and whether there are timestamps


class Transcriber:
    """Decodes greedily, so that the same audio always gives the same text. Not thread-safe.

    The device "auto" is the GPU, where there is one.
    """

    def __init__(self, model_name: str | Path, device: str = "cpu") -> None:
        check_folder(model_name)
        try:
            self._load(model_name, device)
        except SetupError:
            raise
        except Exception as error:  # a damaged file or a broken install may raise any type
            raise SetupError(f"The Whisper model {model_name} could not be loaded: {one_line(error)}") from error

    def _load(self, model_name: str | Path, device: str) -> None:
        with needs_extra("asr", "Transcribing"):
            import torch
            import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        dtype = torch.float32 if device == "cpu" else torch.float16
        self._processor = transformers.WhisperProcessor.from_pretrained(model_name)
        self._model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(model_name, dtype=dtype).to(device)

    def check_language(self, language: str | None) -> None:
        """Refuse a language that this model cannot write."""
        if not self._task(language) and _code(language) not in (None, "en"):
            raise InputError(f"This Whisper model knows only English, not the language {language!r}")

    def count_tokens(self, text: str) -> int:
        return len(self._processor.tokenizer.tokenize(text))

    def transcribe(
        self, samples: np.ndarray, rate: int, language: str | None = None, *, max_tokens: int | None = None
    ) -> str:
        """What mono audio of any length says. Without a language code, Whisper detects the language.

        It writes at most `max_tokens` for every 30 s that it hears.
        """
        extractor = self._processor.feature_extractor
        samples = resample(samples, rate, extractor.sampling_rate)
        # Whisper hears 30 s at a time, and finds its way through longer audio by its own timestamps.
        is_long = len(samples) > extractor.n_samples
        heard = extractor(
            samples,
            sampling_rate=extractor.sampling_rate,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        ).to(self._model.device, self._model.dtype)
        room = self._model.config.max_target_positions - _PROMPT_TOKENS
        limit = {} if max_tokens is None else {"max_new_tokens": min(max_tokens, room)}
        tokens = self._model.generate(**heard, return_timestamps=is_long, **self._task(language), **limit)
        return str(self._processor.decode(tokens[0], skip_special_tokens=True)).strip()

    def _task(self, language: str | None) -> dict[str, str]:
        config = self._model.generation_config
        if not getattr(config, "is_multilingual", False):
            return {}
        if (code := _code(language)) is None:
            return {"task": "transcribe"}
        if f"<|{code}|>" not in config.lang_to_id:
            raise InputError(f"Whisper does not know the language {language!r}")
        return {"task": "transcribe", "language": code}


def check_folder(model_name: str | Path) -> None:
    if str(model_name).startswith((".", "/", "~")) and not Path(model_name).is_dir():  # no hub name starts so
        raise SetupError(f"The Whisper model {model_name} could not be loaded: there is no such folder")


def _code(language: str | None) -> str | None:
    return None if language is None or language in ("auto", "none") else bare_language(language)


def one_line(error: BaseException) -> str:
    """Its first line, and that of the exception behind it, since transformers wraps a cause in general advice."""
    chain = [error]
    while (behind := _behind(chain[-1])) and behind not in chain:
        chain.append(behind)
    said, root = (str(each).strip().partition("\n")[0] or type(each).__name__ for each in (error, chain[-1]))
    return said if root in said else f"{said} ({root})"


def _behind(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__
