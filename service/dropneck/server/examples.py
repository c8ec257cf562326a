"""Requests for the OpenAPI document. It needs no key, so they are made-up rows for the demos only."""

_WINE = {
    "alcohol": 13.2,
    "malic_acid": 1.8,
    "ash": 2.4,
    "alcalinity_of_ash": 17.0,
    "magnesium": 105,
    "total_phenols": 2.8,
    "flavanoids": 2.7,
    "nonflavanoid_phenols": 0.3,
    "proanthocyanins": 1.9,
    "color_intensity": 5.5,
    "hue": 1.05,
    "od280/od315_of_diluted_wines": 3.1,
    "proline": 1050,
}
_A_DIGIT_ONE = [0, 0, 0, 12, 16, 2, 0, 0] * 8

ROWS = {
    "wine": {"summary": "The wine demo: a row as an object", "value": {"model": "wine", "inputs": [_WINE]}},
    "digits": {
        "summary": "The digits demo: a row as a list",
        "value": {"model": "digits", "inputs": [_A_DIGIT_ONE], "format": "packed"},
    },
}
V2 = {
    "digits": {
        "summary": "The digits demo",
        "value": {"inputs": [{"name": "inputs", "shape": [1, 64], "datatype": "FP32", "data": _A_DIGIT_ONE}]},
    }
}
V2_MODEL = "digits"
