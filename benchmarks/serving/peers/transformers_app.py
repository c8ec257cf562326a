"""A vision model of transformers behind FastAPI. The setting is its precision, and perhaps `batching`."""

import asyncio
import io
import os

import torch
import uvicorn
from encoder import BATCHES, PORT, SETTING
from fastapi import FastAPI, Request
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

MAX_BATCH = 8

torch.set_num_threads(1)
dtype = torch.bfloat16 if "bfloat16" in SETTING else torch.float32
processor = AutoImageProcessor.from_pretrained(os.environ["BENCHMARK_MODEL"])
model = AutoModel.from_pretrained(os.environ["BENCHMARK_MODEL"], dtype=dtype).eval()
if "int8" in SETTING:
    model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
app, waiting = FastAPI(), []


@torch.inference_mode()
def embed(files):
    pixels = processor([Image.open(io.BytesIO(file)) for file in files], return_tensors="pt")
    return model(pixels["pixel_values"].to(dtype)).pooler_output.float().tolist()


@app.post("/predict")
async def predict(request: Request):
    """With batching, a request takes those along that arrived with it."""
    waiting.append((await request.body(), answer := asyncio.get_running_loop().create_future()))
    if BATCHES:
        await asyncio.sleep(0)
    while not answer.done():
        files, answers = zip(*waiting[:MAX_BATCH], strict=True)
        del waiting[:MAX_BATCH]
        for each, vector in zip(answers, embed(files), strict=True):
            each.set_result(vector)
    return {"embedding": answer.result()}


uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
