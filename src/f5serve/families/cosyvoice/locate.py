"""From a model's name, folder or hub address to its files on this host."""

from pathlib import Path

from f5serve.checkpoint import hub
from f5serve.checkpoint.folder import Folder, root_of, within
from f5serve.checkpoint.hub import HubFile, Source
from f5serve.core.errors import InputError
from f5serve.families.speaker import SPEAKER_ENCODER
from f5serve.streaming.model_info import COSYVOICE_3, F5_STOCK_MODELS

STOCK_NAME = COSYVOICE_3
STOCK_REPO = f"FunAudioLLM/{STOCK_NAME}"

CONFIG, LANGUAGE_MODEL, FLOW, VOCODER = "cosyvoice3.yaml", "llm.pt", "flow.pt", "hift.pt"
SPEECH_TOKENIZER = "speech_tokenizer_v3.onnx"
DECODER_CONFIG, VOCAB, MERGES, TOKENIZER_CONFIG = (
    f"CosyVoice-BlankEN/{name}" for name in ("config.json", "vocab.json", "merges.txt", "tokenizer_config.json")
)
# The repository has twice as much, for other runtimes. The smallest come first, so that a fault shows early.
FILES = (
    *(CONFIG, DECODER_CONFIG, TOKENIZER_CONFIG, MERGES, VOCAB),
    *(SPEAKER_ENCODER, VOCODER, SPEECH_TOKENIZER, FLOW, LANGUAGE_MODEL),
)
_OLDER_CONFIGS = {"cosyvoice.yaml": 1, "cosyvoice2.yaml": 2}
_OLDER_NAMES = {"cosyvoice-300m": 1, "cosyvoice2-": 2}  # how they start


def is_cosyvoice(model: str) -> bool:
    """Of any version, so that an older or unfinished folder is not taken for F5's. It never asks the hub."""
    if model in (STOCK_NAME, STOCK_REPO, *F5_STOCK_MODELS):  # a stock name wins over a folder of that name
        return model not in F5_STOCK_MODELS
    if model.startswith(hub.SCHEME):
        parts = model.removeprefix(hub.SCHEME).rstrip("/").split("/")
        is_named = len(parts) > 1 and "cosyvoice" in parts[1].lower()
        return parts[-1] == CONFIG or (is_named and (len(parts) == 2 or _is_ours(parts[-1])))
    path = Path(model).expanduser()
    if not (model and path.exists()):
        return _older_name(model) is not None
    folder = path if path.is_dir() else path.parent
    has_config = any((folder / name).is_file() for name in (CONFIG, *_OLDER_CONFIGS))
    has_weights = all((folder / name).is_file() for name in (LANGUAGE_MODEL, FLOW))
    return (has_config or has_weights) and (path.is_dir() or _is_ours(path.name))


def locate(model: str) -> Folder:
    """`model` may also name any of the folder's files, and so another language model, such as llm.rl.pt."""
    if model in (STOCK_NAME, STOCK_REPO):
        return _folder(HubFile(STOCK_REPO, ""), LANGUAGE_MODEL)
    if model.startswith(hub.SCHEME):
        address = model.rstrip("/")
        named = HubFile.parse(address if _is_ours(Path(address).name) else f"{address}/{CONFIG}")
        _refuse_older(model, _older_name(named.repo))
        return _folder(root_of(str(named).rpartition("/")[0]), _language_model(Path(named.name).name))
    path = Path(model).expanduser().absolute()
    if not path.exists():
        _refuse_older(model, _older_name(model))
    folder = path if path.is_dir() else path.parent
    if not (folder / CONFIG).is_file():
        _refuse_older(model, next((each for name, each in _OLDER_CONFIGS.items() if (folder / name).is_file()), None))
    return _folder(folder, LANGUAGE_MODEL if path.is_dir() else _language_model(path.name))


def _folder(root: Source, language_model: str) -> Folder:
    stand_ins = {} if language_model == LANGUAGE_MODEL else {LANGUAGE_MODEL: within(root, language_model)}
    return Folder("CosyVoice 3", root, FILES, stand_ins)


def _is_ours(name: str) -> bool:
    return name in (*FILES, *_OLDER_CONFIGS) or name == _language_model(name)


def _language_model(name: str) -> str:
    return name if name.startswith("llm") and name.endswith(".pt") else LANGUAGE_MODEL


def _older_name(model: str) -> int | None:
    return next((each for start, each in _OLDER_NAMES.items() if Path(model).name.lower().startswith(start)), None)


def _refuse_older(model: str, version: int | None) -> None:
    if version:
        raise InputError(f"{model} is a CosyVoice {version} model, and only CosyVoice 3 is served. Try {STOCK_NAME}")
