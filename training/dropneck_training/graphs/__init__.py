"""Building, joining and cutting ONNX graphs. Nothing here imports torch."""
