from f5serve.server.models.stream import StreamModel

TritonPythonModel = StreamModel
