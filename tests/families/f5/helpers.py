import torch

from f5serve.families.f5.family import F5


def loaded(settings):
    """The family once it has read its model whole, so that any fault has shown."""
    family = F5(settings)
    assert family.fingerprint and family.load_network() and family.load_conditioning(torch.device("cpu"), "fp32")
    return family


def vocoder_of(settings):
    return F5(settings).vocoder
