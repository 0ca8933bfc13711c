from f5serve.backend.speech import SpeechModel

TritonPythonModel = SpeechModel
