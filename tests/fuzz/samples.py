"""Good inputs for the fuzzers to start from."""

import json

_ROWS = ";a,Ascend910C,65536,0:b,Ascend910C,65536,0:;"
_DEVICE = {"id": "a", "count": 4, "devmem": 65536, "devcore": 20, "type": "Ascend910C", "health": True}
_NOMINATION = {"node": "node", "victims": ["b"], "until": 1900000000}
_SHARE = {"chip": "Ascend910C", "devices": ["a", "b"], "memory": 65536, "cores": 0}

SAMPLES = {
    "quantity": ["16Gi", "-1.5e3", "100m", "9223372036854775807", ".5E"],
    "rows": [_ROWS, _ROWS[1:], "a,AMD Instinct MI210,8192,16,more:;"],
    "inventory": [
        json.dumps([_DEVICE, {"id": "b", "index": 1, "custominfo": {"NetworkID": 0, "cuPerWGP": 2}}])
    ],
    "lock": [
        "2026-01-31T09:30:00Z,default,pod",
        "0001-01-01T00:00:00.5+08:00",
        "9999-12-31T23:59:59-01:00,a,b",
    ],
    "nomination": [
        json.dumps(_NOMINATION | {"allocation": {"hami.io/Ascend910C-devices-allocated": _ROWS[1:]}})
    ],
    "missing": [
        json.dumps([{"node": "node", "until": 1900000000, "purpose": "seat", "containers": [_SHARE]}])
    ],
    "depth": ['[{"a\\"[":' * 100 + '"\\\\"' + "}]" * 100, "[" * 201 + "]" * 201],
    "documents": [
        "kind: Pod\nbase: &a {cpu: 1.5, on: yes, 3: ~}\nspec:\n  <<: *a\n  list: [0x1F, !!str 2, *a]\n",
        "- |\n  x\n---\n- !!int [1]\n",
        '? !!int 1\n: !!float 1_0.e+3\n!!bool no: !!map {=: !!seq [2026-01-31, !!null ""]}\n',
        '"\\u00e9": !!binary aGk=\n',
        '{"kind": "Pod", "items": [1e3, -0, null, NaN, "\\ud83d\\ude00"]}\n{"a": 12345678901234567890}',
    ],
}
