"""Makes inputs of a model's initializers, so that their gradients can be asked for."""

import copy

from onnx import numpy_helper

from support.models import value_info


def feeding(model, feeds, names):
    """A copy of the model that takes these initializers as inputs, and its feeds."""
    model, feeds = copy.deepcopy(model), dict(feeds)
    for tensor in [each for each in model.graph.initializer if each.name in names]:
        feeds[tensor.name] = numpy_helper.to_array(tensor)
        model.graph.input.append(value_info(tensor.name, feeds[tensor.name]))
        model.graph.initializer.remove(tensor)
    return model, feeds
