"""The layers that encoders and decoders are made of. Each can write itself into an ONNX graph."""
