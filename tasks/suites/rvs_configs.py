"""The valid configurations of the ROCm Validation Suite's peer test, for a node's GPUs."""

import random
from collections.abc import Sequence
from itertools import product
from typing import Any

from scalesweep.cluster.gpus import KfdGpu

# Direction and parallelism mean nothing without the bandwidth test, so three of eight mixes are left out.
_MIXES = [
    {"test_bandwidth": tested, "bidirectional": both_ways, "parallel": parallel}
    for tested, both_ways, parallel in [*product([True], [True, False], [True, False]), (False, False, False)]
]

TEMPLATE = """\
actions:
- name: action_1
  device: all
  module: {{ module }}
  log_interval: {{ log_interval }}
  duration: {{ duration }}
  peers: {{ peer_ids }}
  peer_deviceid: {{ peer_deviceid }}
  test_bandwidth: {{ test_bandwidth }}
  bidirectional: {{ bidirectional }}
  parallel: {{ parallel }}
"""


def configurations(gpus: Sequence[KfdGpu], seed: int) -> list[dict[str, Any]]:
    """One for each mix, model of GPU and number of peers, numbered from 1 in `config`."""
    models = dict.fromkeys(gpu.device_id for gpu in gpus)
    cases = product(_MIXES, models, range(len(gpus) + 1))
    return [
        {
            "config": number,
            **mix,
            "peer_deviceid": model,
            "peer_ids": _peers(gpus, model, size, f"{seed}/{number}"),
        }
        for number, (mix, model, size) in enumerate(cases, 1)
    ]


def _peers(gpus: Sequence[KfdGpu], model: int, size: int, seed: str) -> str:
    """A sample with at least one GPU of the model, or RVS would find nothing to test."""
    if size == 0:
        return "all"
    draw = random.Random(seed).random  # unlike `sample`, this is the same in every Python
    shuffled = sorted(gpus, key=lambda _: draw())
    first = next(gpu for gpu in shuffled if gpu.device_id == model)
    chosen = [first, *(gpu for gpu in shuffled if gpu is not first)][:size]
    return " ".join(str(gpu.gpu_id) for gpu in gpus if gpu in chosen)
