"""The OpenAI speech API, the voice store and the web page, in front of Triton."""
