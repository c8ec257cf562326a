"""Sends the requests on stdin through a real client, and prints the answers. test_clients.py runs it."""

import asyncio
import json
import sys

import numpy as np
from tritonclient.utils import InferenceServerException, triton_to_np_dtype


def arrays(request):
    return [(name, kind, np.array(data, triton_to_np_dtype(kind))) for name, kind, data in request["inputs"]]


def with_triton(url, headers, binary, requests):
    from tritonclient import http

    client = http.InferenceServerClient(url.removeprefix("http://"))
    assert client.get_model_metadata("digits", headers=headers)["inputs"][0]["name"] == "inputs"
    yield [
        client.is_server_live(),
        client.is_server_ready(),
        client.is_model_ready("digits", headers=headers),
    ]
    for request in requests:
        inputs = [
            http.InferInput(name, array.shape, kind).set_data_from_numpy(array, binary_data=binary)
            for name, kind, array in arrays(request)
        ]
        names = ["predictions", "probabilities"] + ["codes", "packed"] * (request["inputs"][0][0] == "inputs")
        try:
            result = client.infer(
                request["model"],
                inputs,
                model_version=request.get("model_id", ""),
                outputs=None if binary else [http.InferRequestedOutput(name, False) for name in names],
                headers=headers,
                request_compression_algorithm="gzip" if binary else None,
            )
            yield {name: result.as_numpy(name).tolist() for name in names}
        except InferenceServerException as error:
            yield str(error)


async def with_kserve(url, headers, binary, requests):
    import httpx
    import kserve

    async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2", retries=0)) as client:
        probes = [
            client.is_server_live(url),
            client.is_server_ready(url),
            client.is_model_ready(url, "digits", headers),
        ]
        answers = [await asyncio.gather(*probes)]
        for request in requests:
            inputs = []
            for name, kind, array in arrays(request):
                inputs.append(kserve.InferInput(name, list(array.shape), kind))
                inputs[-1].set_data_from_numpy(array, binary_data=binary)
            parameters = {"binary_data_output": binary, "model_id": request.get("model_id")}
            message = kserve.InferRequest(request["model"], inputs, parameters=parameters)
            try:
                reply = await client.infer(url, message, model_name=request["model"], headers=dict(headers))
                answers.append({output.name: output.as_numpy().tolist() for output in reply.outputs})
            except httpx.HTTPStatusError as error:
                answers.append(str(error))
    return answers


order = json.load(sys.stdin)
arguments = order["url"], {"Authorization": f"Bearer {order['key']}"}, order["binary"], order["requests"]
answers = (
    list(with_triton(*arguments)) if order["client"] == "triton" else asyncio.run(with_kserve(*arguments))
)
print(json.dumps(answers, default=bytes.decode))
