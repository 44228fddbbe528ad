"""One round of Flower's SecAgg+, with all parties in this thread. Prints its CPU time in seconds.

Usage: python flower.py VECTORS CONTRIBUTORS SHARES, where the file has little-endian float64s.
"""

import copy
import logging
import os
import sys
import time
from collections.abc import Iterable
from typing import cast

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.compat.common import recorddict_compat as compat
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity


def context(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


class Clients:
    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = dict(enumerate(vectors, start=2))
        self.contexts = {node: context(node) for node in self.vectors}

    def fit(self, message: Message, own: Context) -> Message:
        parameters = ndarrays_to_parameters([self.vectors[own.node_id]])
        result = FitRes(Status(Code.OK, ""), parameters, num_examples=1000, metrics={})
        return Message(compat.fitres_to_recorddict(result, keep_input=False), reply_to=message)

    def send_and_receive(self, messages: Iterable[Message], **_: object) -> list[Message]:
        copies = map(copy.deepcopy, messages)
        return [secaggplus_mod(m, self.contexts[m.metadata.dst_node_id], self.fit) for m in copies]


def main() -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    vectors = np.fromfile(sys.argv[1], dtype="<f8").reshape(int(sys.argv[2]), -1)
    clients, server = Clients(vectors), LegacyContext(context(1))
    grid = cast(Grid, clients)
    for node in clients.vectors:
        server.client_manager.register(GridClientProxy(node, grid, run_id=1))
    server.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    start = ndarrays_to_parameters([np.zeros(1)])
    server.state[MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(start, keep_input=True)

    shares, began = int(sys.argv[3]), time.thread_time()
    SecAggPlusWorkflow(shares, shares // 2 + 1)(grid, server)
    took = time.thread_time() - began
    [mean] = server.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    np.testing.assert_allclose(mean, vectors.mean(axis=0), atol=1e-3)
    print(took)


if __name__ == "__main__":
    main()
