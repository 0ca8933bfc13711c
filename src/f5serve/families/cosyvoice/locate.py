"""From a model's name, folder or hub address to its version, and to its files on this host."""

from pathlib import Path

from f5serve.checkpoint import hub
from f5serve.checkpoint.folder import Folder, root_of, within
from f5serve.checkpoint.hub import HubFile, Source
from f5serve.core.errors import InputError
from f5serve.families.cosyvoice.version import V2, V3, VERSIONS, Version
from f5serve.families.speaker import SPEAKER_ENCODER
from f5serve.streaming.model_info import STOCK_MODELS

LANGUAGE_MODEL, FLOW, VOCODER = "llm.pt", "flow.pt", "hift.pt"
DECODER_CONFIG, VOCAB, MERGES, TOKENIZER_CONFIG = (
    f"CosyVoice-BlankEN/{name}" for name in ("config.json", "vocab.json", "merges.txt", "tokenizer_config.json")
)
_STOCK = {name: each for each in VERSIONS.values() for name in (each.stock_name, each.stock_repo)}
_CONFIGS = {each.config: each for each in VERSIONS.values()}
_FIRST_CONFIG, _FIRST_NAME = "cosyvoice.yaml", "cosyvoice-300m"  # of CosyVoice 1, whose names start so


def needed_files(version: Version) -> tuple[str, ...]:
    """A repository has twice as much, for other runtimes."""
    small = version.config, DECODER_CONFIG, TOKENIZER_CONFIG, MERGES, VOCAB
    return *small, SPEAKER_ENCODER, VOCODER, version.speech_tokenizer, FLOW, LANGUAGE_MODEL


def is_cosyvoice(model: str) -> bool:
    """Of any version, so that an older or unfinished folder is not taken for F5's. It never asks the hub."""
    if model in (*_STOCK, *STOCK_MODELS):  # a stock name wins over a folder of that name
        return model in _STOCK
    if model.startswith(hub.SCHEME):
        parts = model.removeprefix(hub.SCHEME).rstrip("/").split("/")
        is_named = len(parts) > 1 and "cosyvoice" in parts[1].lower()
        return parts[-1] in _CONFIGS or (is_named and (len(parts) == 2 or _is_ours(parts[-1])))
    path = Path(model).expanduser()
    if not (model and path.exists()):
        return path.name.lower().startswith(_FIRST_NAME)
    folder = path if path.is_dir() else path.parent
    has_config = any((folder / name).is_file() for name in (*_CONFIGS, _FIRST_CONFIG))
    has_weights = all((folder / name).is_file() for name in (LANGUAGE_MODEL, FLOW))
    return (has_config or has_weights) and (path.is_dir() or _is_ours(path.name))


def locate(model: str) -> tuple[Version, Folder]:
    """`model` may also name any of the folder's files, and so another language model, such as llm.rl.pt."""
    root = HubFile(_STOCK[model].stock_repo, "") if model in _STOCK else root_of(model)
    named = Path(root.name).name
    if isinstance(root, HubFile) and _is_ours(named):
        root = HubFile(root.repo, root.name.removesuffix(named).rstrip("/"))
    elif isinstance(root, Path) and root.is_file():
        root = root.parent
    else:
        named = ""
    version = _CONFIGS.get(named) or _version(root)
    if not version and isinstance(root, Path) and (root / V2.speech_tokenizer).is_file():
        raise InputError(
            f"{model} is an early release of CosyVoice 2, with {_FIRST_CONFIG} as its config. "
            f"Put the {V2.config} of {V2.stock_repo} beside it, or use {V2.stock_name}"
        )
    if not version:
        raise InputError(f"{model} is a CosyVoice 1 model, and only CosyVoice 2 and 3 are served. Try {V3.stock_name}")
    stand_ins = {LANGUAGE_MODEL: within(root, named)} if _is_language_model(named) and named != LANGUAGE_MODEL else {}
    return version, Folder(f"CosyVoice {version.number}", root, needed_files(version), stand_ins)


def _version(root: Source) -> Version | None:
    """A folder's by its files, and a repository's by its name. None for CosyVoice 1."""
    if isinstance(root, HubFile) or not root.exists():
        name = (root.repo.partition("/")[2] if isinstance(root, HubFile) else root.name).lower()
        return None if name.startswith(_FIRST_NAME) else V2 if "cosyvoice2" in name else V3
    signs = _CONFIGS | {_FIRST_CONFIG: None} | {each.speech_tokenizer: each for each in VERSIONS.values()}
    return next((version for name, version in signs.items() if (root / name).is_file()), V3)


def _is_ours(name: str) -> bool:
    return name in (*needed_files(V2), *needed_files(V3), _FIRST_CONFIG) or _is_language_model(name)


def _is_language_model(name: str) -> bool:
    return name.startswith("llm") and name.endswith(".pt")
