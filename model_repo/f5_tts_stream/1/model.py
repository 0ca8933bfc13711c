from f5serve.backend.stream import StreamModel

TritonPythonModel = StreamModel
