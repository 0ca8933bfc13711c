from f5serve.server.models.speech import SpeechModel

TritonPythonModel = SpeechModel
