"""From a model's name, folder or hub address to its files on this host."""

from pathlib import Path

from f5serve.checkpoint import hub
from f5serve.checkpoint.config import read_json
from f5serve.checkpoint.folder import Folder, root_of
from f5serve.checkpoint.hub import HubFile, Source
from f5serve.core.errors import InputError
from f5serve.families.speaker import SPEAKER_ENCODER
from f5serve.streaming.model_info import COSYVOICE_3, GLM_TTS, STOCK_MODELS

STOCK = HubFile(f"zai-org/{GLM_TTS}", "")

CONFIG, FLOW, VOCODER = "flow/config.yaml", "flow/flow.pt", "hift/hift.pt"
DECODER_CONFIG, INDEX, UNSHARDED = "llm/config.json", "llm/model.safetensors.index.json", "llm/model.safetensors"
SPEECH_CONFIG, SPEECH_TOKENIZER = "speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"
RANKS, TOKENIZER_CONFIG = "vq32k-phoneme-tokenizer/tokenizer.model", "vq32k-phoneme-tokenizer/tokenizer_config.json"
SPEAKER = f"frontend/{SPEAKER_ENCODER}"
# All but the language model's weights. The smallest come first, so that a fault shows early.
FILES = (CONFIG, DECODER_CONFIG, SPEECH_CONFIG, RANKS, TOKENIZER_CONFIG, SPEAKER, VOCODER, FLOW, SPEECH_TOKENIZER)
STOCK_SHARDS = ("llm/model-00001-of-00002.safetensors", "llm/model-00002-of-00002.safetensors")
# Upstream keeps its speaker encoder with its code, and not on the hub. This one has the same bytes.
_PUBLISHED_SPEAKER = HubFile(f"FunAudioLLM/{COSYVOICE_3}", SPEAKER_ENCODER)


def is_glm(model: str) -> bool:
    """Even an unfinished folder, so that it is not taken for F5's. It never asks the hub."""
    if model in (STOCK.repo, *STOCK_MODELS):  # a stock name wins over a folder of that name
        return model in (STOCK.repo, GLM_TTS)
    if model.endswith(f"/{CONFIG}"):
        return True
    if model.startswith(hub.SCHEME):
        parts = model.removeprefix(hub.SCHEME).rstrip("/").split("/")
        return len(parts) == 2 and GLM_TTS.lower() in parts[1].lower()
    return bool(model) and _folder_holding(Path(model).expanduser().absolute()) is not None


def locate(model: str) -> Folder:
    root = STOCK if model in (STOCK.repo, GLM_TTS) else root_of(model.removesuffix(f"/{CONFIG}"))
    if isinstance(root, Path) and (folder := _folder_holding(root)) not in (root, None):
        raise InputError(f"{model} is only a part of a {GLM_TTS} model. Give its whole folder, {folder}")
    here = root if isinstance(root, Path) else root.placed
    places = here / SPEAKER, here.parent / SPEAKER  # in upstream's checkout, it is beside the folder of weights
    speaker: Source = next(filter(Path.is_file, places), _PUBLISHED_SPEAKER)
    needed = (*FILES, INDEX, *STOCK_SHARDS) if root == STOCK else FILES
    return Folder(GLM_TTS, root, needed, {SPEAKER: speaker})


def _folder_holding(path: Path) -> Path | None:
    """The model whose folder `path` is, or is in one of the subfolders of."""
    subfolders = {Path(name).parent.name for name in FILES}
    folders = path, *(each.parent for each in (path, path.parent) if each.name in subfolders)
    return next((each for each in folders if any((each / name).is_file() for name in (CONFIG, FLOW, RANKS))), None)


def shards(folder: Folder) -> list[Path]:
    """The language model's weights."""
    if isinstance(folder.root, Path) and (folder.root / UNSHARDED).is_file():
        return folder.files(UNSHARDED)
    index = folder.file(INDEX)
    places = read_json(index).get("weight_map")
    if not (isinstance(places, dict) and places and all(name == Path(str(name)).name for name in places.values())):
        raise InputError(f"{index} has no weight_map that names a file beside it for each weight")
    return folder.files(*(f"llm/{name}" for name in sorted(set(places.values()))))
