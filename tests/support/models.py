"""Seeded random models for tests and benchmarks."""


def write_micro_model(folder):
    """Settings for a model so small that a request takes milliseconds."""
    from f5serve.families.f5.seeded import write_seeded_model
    from f5serve.families.f5.spec import ModelSpec
    from f5serve.vocoders.vocos import VocosSpec

    spec = ModelSpec(dim=64, depth=2, heads=1, ff_dim=128, text_dim=32, text_layers=1)
    return write_seeded_model(folder, spec, VocosSpec(dim=32, ff_dim=64, depth=1))
