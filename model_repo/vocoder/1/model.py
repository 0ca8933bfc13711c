from f5serve.backend.vocoder import VocoderModel

TritonPythonModel = VocoderModel
