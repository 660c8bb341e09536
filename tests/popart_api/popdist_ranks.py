"""What each process of test_popdist.py runs. It must end as one with all the data does."""

import copy
import sys

import numpy as np

import popart
import popdist
from support.oracles import assert_close
from support.popart_runs import device_weight, open_session, options, regression, step, uniform

RANK = popdist.getInstanceIndex()


def with_popart():
    x = uniform(3, 4, 2, 3)
    builder, loss, weights = regression()
    for reduction in (popart.ReductionType.Sum, popart.ReductionType.Mean):
        common = {"loss": loss, "batches": 3, "optimizer": popart.ConstSGD(0.01)}
        own = options(accumulationAndReplicationReductionType=reduction)
        four = vars(own) | {"enableReplicatedGraphs": True, "replicatedGraphCount": 4}
        alone = open_session(builder, [], **common, **four)
        step(alone, {"x": x})

        popdist.popart.configureSessionOptions(own)
        session = open_session(builder, [], **common, **vars(own))
        session.writeWeights(popart.PyWeightsIO({"w": weights["w"] + RANK}))
        session.broadcastWeights()
        session.weightsFromHost()
        first = popdist.getReplicaIndexOffset()
        step(session, {"x": np.ascontiguousarray(x[:, first : first + 2])})
        assert_close(device_weight(session, "w"), device_weight(alone, "w"), 1e-5)


def with_poptorch():
    import torch

    import poptorch
    from support.poptorch_runs import Net, assert_same, squares

    opts = popdist.poptorch.Options().randomSeed(1)
    net = Net(lambda net, x: squares(net.head(x)), head=torch.nn.Linear(3, 2))
    reference, data = copy.deepcopy(net), torch.randn(9, 3)
    (batch,) = poptorch.DataLoader(opts, data, batch_size=2)
    assert torch.equal(batch, data[4 * RANK : 4 * RANK + 4])
    poptorch.trainingModel(net, opts)(batch)
    poptorch.trainingModel(reference, poptorch.Options().replicationFactor(4))(data[:8])
    assert_same(net.state_dict(), reference.state_dict())


assert popdist.isPopdistEnvSet()
assert (popdist.getNumInstances(), popdist.getNumLocalReplicas()) == (2, 2)
globals()[f"with_{sys.argv[1]}"]()
assert popdist.execute_on_instances({0}, lambda: "ran") == (None if RANK else "ran")
print("passed")
