"""Opening a model's folder, and damaging it."""

from f5serve.core.settings import Settings
from f5serve.families.registry import open_family


def opened(model, **settings):
    return open_family(Settings(model=str(model), device="cpu", **settings))


def load(folder):
    family = opened(folder).resolved()
    family.warm_up()
    return family.load_network(), family.load_language_model(), family.vocoder


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
