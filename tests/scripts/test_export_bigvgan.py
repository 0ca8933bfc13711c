"""`--vocoder vocos` has always meant the model's own, which may be BigVGAN."""

import pytest

from f5serve.families.f5.seeded import write_small_model


@pytest.mark.slow
def test_it_says_when_the_models_own_vocoder_is_bigvgan(script, tmp_path, caplog):
    model = write_small_model(tmp_path / "model", "F5TTS_Base_bigvgan").model
    result = script("export_vocoder_to_onnx.py", "--vocoder", "vocos", "--model", model, "--output-path", "v.onnx")
    assert result.status == 0 and (tmp_path / "v.onnx").stat().st_size
    assert "Exporting BigVGAN, not Vocos" in caplog.text
