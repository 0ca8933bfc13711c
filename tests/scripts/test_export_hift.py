"""A vocoder that has no right ONNX graph is refused, with the reason."""

import pytest

from f5serve.families.cosyvoice.seeded import write_seeded_model


@pytest.mark.slow
def test_hift_is_not_exported(script, tmp_path):
    model, output = write_seeded_model(tmp_path / "model").model, tmp_path / "vocoder.onnx"
    result = script("export_vocoder_to_onnx.py", "--model", model, "--output-path", str(output))
    assert result.status == 1
    assert "float64, which TensorRT lacks" in " ".join(result.err.split())
    assert not output.exists()
