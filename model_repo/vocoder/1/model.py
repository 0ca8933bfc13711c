from f5serve.server.models.vocoder import VocoderModel

TritonPythonModel = VocoderModel
