"""Random changes to a model and its feeds, by their structure or by their bytes."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from onnx import AttributeProto, defs, helper, numpy_helper

from recurra import _core

OPS_FOLDER = Path(__file__).parents[2] / "src" / "ops"
EDGES = [63, 64, 255, 1000, 65536, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1]
REALS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 1e-40, 1e-9, 1e9, 3e38, -3e38, np.inf, -np.inf, np.nan]
DTYPES = ["f4", "f4", "f8", "f2", "i8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
NAMES = ["", "x", "y", "\x1b[2J\x07", "a" * 400]
CPP_TYPES = {
    AttributeProto.INT: "int64_t",
    AttributeProto.INTS: "vector<int64_t>",
    AttributeProto.FLOAT: "double",
    AttributeProto.FLOATS: "vector<double>",
    AttributeProto.STRING: "string",
    AttributeProto.STRINGS: "vector<string>",
}
ATTRIBUTE_READ = re.compile(r'\.(?:(?:get|find|require)<([^(]+)>|flag)\(\s*"(\w+)"')


def read_vocabulary():
    """For each op, the attributes (type and name) and the strings that it may know.

    They come from its schema, and from its source file, since the engine's own ops have no schema.
    """
    attributes, words = defaultdict(list), defaultdict(list)
    types = {op.type for op in _core.op_table()}
    for path in sorted(OPS_FOLDER.rglob("*.cpp")):
        source = path.read_text()
        strings = sorted(set(re.findall(r'"([\w,.>-]+)"', source)))
        for op in types.intersection(strings):
            attributes[op] += ATTRIBUTE_READ.findall(source)
            words[op] += strings
    for schema in defs.get_all_schemas_with_history():
        for name, attribute in sorted(schema.attributes.items()):
            if cpp_type := CPP_TYPES.get(int(attribute.type)):
                attributes[schema.name].append((cpp_type, name))
            words[schema.name] += re.findall(r"\b[A-Z]{4,}(?:_[A-Z]+)?\b", attribute.description)
    return attributes, words


ATTRIBUTES, WORDS = read_vocabulary()
OPS = _core.op_table()
INTERNAL_OPS = [op for op in OPS if op.internal]


def all_graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


class Mutator:
    """Changes `model` and `feeds`, a list of TensorProtos, in place."""

    def __init__(self, rng, model, feeds):
        self.rng, self.model, self.feeds = rng, model, feeds
        self.graphs = list(all_graphs(model.graph))
        functions = [graph for function in model.functions for graph in all_graphs(function)]
        self.nodes = [node for graph in self.graphs + functions for node in graph.node]

    def integer(self):
        if self.rng.random() < 0.75:
            return self.rng.choice([-3, -2, -1, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 8, 17])
        edge = self.rng.choice(EDGES)
        return self.rng.choice([edge, edge, -edge, -edge - 1])

    def few(self, make):
        return [make() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 3, 4, 6]))]

    def value_name(self):
        return self.rng.choice(
            [n for node in self.nodes for n in [*node.input, *node.output]] + NAMES
        )

    def changed(self, items, make):
        items = list(items)
        place = self.rng.randrange(len(items) + 1)
        removed, added = self.rng.choice([(1, 1), (1, 1), (1, 1), (0, 1), (1, 0)])
        place = min(place, max(len(items) - removed, 0))
        items[place : place + removed] = [make() for _ in range(added)]
        return items

    def tensor(self):
        tensors = self.feeds + [t for graph in self.graphs for t in graph.initializer]
        tensors += [a.t for node in self.nodes for a in node.attribute if a.HasField("t")]
        return self.rng.choice(tensors)

    def change_array(self, change):
        tensor = self.tensor()
        with np.errstate(all="ignore"):
            array = np.asarray(change(numpy_helper.to_array(tensor).copy()))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for declared in self.model.graph.input:
            if declared.name == tensor.name and self.rng.random() < 0.95:
                shape = self.rng.choice([array.shape, [None] * array.ndim])
                declared.CopyFrom(
                    helper.make_tensor_value_info(tensor.name, tensor.data_type, shape)
                )

    def set_element(self):
        def change(array):
            number = self.rng.choice(REALS) if array.dtype.kind == "f" else self.integer()
            everywhere = self.rng.random() < 0.2
            place = slice(None) if everywhere else self.rng.randrange(array.size)
            array.flat[place] = np.array(number).astype(array.dtype)
            return array

        self.change_array(change)

    def resize(self):
        def size():
            return self.rng.choice([0, 0, 1, 1, 2, 3, 5, 9, 17, 33])

        self.change_array(lambda array: np.resize(array, self.changed(array.shape, size)))

    def resize_everywhere(self):
        """Changes one size in all tensors alike, so that they still fit each other."""
        old, new = self.rng.choice(self.tensor().dims), self.rng.choice([0, 1, 2, 7, 17])
        for tensor in [*self.feeds, *self.model.graph.initializer]:
            array = numpy_helper.to_array(tensor)
            if array.dtype.kind == "f" and array.ndim < 6:
                array = np.resize(array, [new if size == old else size for size in array.shape])
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for declared in self.model.graph.input:
            declared.type.tensor_type.ClearField("shape")

    def cast(self):
        self.change_array(lambda array: array.astype(self.rng.choice(DTYPES)))

    def cast_all_floats(self):
        dtype = np.dtype(self.rng.choice(DTYPES))
        for tensor in [*self.feeds, *self.model.graph.initializer]:
            if tensor.data_type == tensor.FLOAT:
                with np.errstate(all="ignore"):
                    array = numpy_helper.to_array(tensor).astype(dtype)
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for declared in self.model.graph.input:
            if declared.type.tensor_type.elem_type == helper.TensorProto.FLOAT:
                declared.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)

    def lie_about_tensor(self):
        tensor = self.rng.choice(self.model.graph.initializer)
        tensor.dims[:] = self.changed(tensor.dims, self.integer)

    def make_sparse(self):
        graph = self.model.graph
        tensor = graph.initializer.pop(self.rng.randrange(len(graph.initializer)))
        sparse = graph.sparse_initializer.add(dims=tensor.dims, values=tensor)
        indices = list(range(numpy_helper.to_array(tensor).size))
        sparse.values.dims[:] = [len(indices)]
        if self.rng.random() < 0.5:
            indices = self.changed(indices, self.integer)
        sparse.indices.CopyFrom(numpy_helper.from_array(np.array(indices, np.int64)))

    def freeze_feeds(self):
        """Constants take other paths: folding, packing and fusion."""
        first = self.rng.randrange(len(self.feeds))
        self.model.graph.initializer.extend(self.feeds[first:])
        del self.feeds[first:]

    def change_attribute(self):
        node = self.rng.choice([node for node in self.nodes if node.attribute])
        attribute = self.rng.choice(node.attribute)
        if attribute.type == AttributeProto.INTS:
            attribute.ints[:] = self.changed(attribute.ints, self.integer)
        elif attribute.type == AttributeProto.INT:
            attribute.i = self.integer()
        elif attribute.type == AttributeProto.STRING and self.rng.random() < 0.7:
            attribute.s = bytes(self.changed(attribute.s, lambda: self.rng.choice(b"abij.,->\xff")))
        else:
            node.attribute.remove(attribute)

    def set_attribute(self, node=None):
        node = node or self.rng.choice(self.nodes)
        cpp_type, name = self.rng.choice(ATTRIBUTES[node.op_type])
        make, kind = self.integer, "INT"
        if "string" in cpp_type:
            make, kind = (lambda: self.rng.choice(WORDS[node.op_type])), "STRING"
        elif "double" in cpp_type:
            make, kind = (lambda: self.rng.choice(REALS)), "FLOAT"
        elif not cpp_type:
            make = lambda: self.rng.randrange(2)  # noqa: E731
        is_list = "vector" in cpp_type or cpp_type == "Ints"
        kind = getattr(AttributeProto, kind + "S" * is_list)
        for old in [a for a in node.attribute if a.name == name]:
            node.attribute.remove(old)
        value = self.few(make) if is_list else make()
        if kind == AttributeProto.INTS and self.rng.random() < 0.5:
            value = [
                self.rng.choice([1, 1, 2, 3, make()]) for _ in range(self.rng.choice([1, 2, 4]))
            ]
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))

    def change_op(self):
        node = self.rng.choice(self.nodes)
        op = self.rng.choice(self.rng.choice([OPS, INTERNAL_OPS]))
        node.op_type, node.domain = op.type, "recurra" if op.internal else ""
        known = {name for _, name in ATTRIBUTES[op.type]}
        for old in [a for a in node.attribute if a.name not in known]:
            node.attribute.remove(old)
        self.few(lambda: self.set_attribute(node))

    def rewire(self):
        node = self.rng.choice(self.nodes)
        names = self.rng.choice([node.input, node.input, node.output])
        names[:] = self.changed(names, self.value_name)

    def add_constant_input(self):
        array = np.array(self.few(self.integer), np.int64)
        if array.size == 1 and self.rng.random() < 0.5:
            array = array[0]
        name = f"added{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        node = self.rng.choice(self.nodes)
        node.input[:] = self.changed(node.input, lambda: name)

    def stride_an_input(self):
        """Puts a view in front of a node, with the shape that was there."""
        node = self.rng.choice(self.model.graph.node)
        index = self.rng.randrange(len(node.input))
        name = f"view{len(self.model.graph.node)}"
        bounds = {"a": -1, "b": -(2**62), "c": self.rng.choice([0, -1]), "d": -1}
        for key, bound in bounds.items():
            self.model.graph.initializer.append(
                numpy_helper.from_array(np.array([bound]), name + key)
            )
        inputs = [node.input[index], *(name + key for key in bounds)]
        node.input[index] = name
        self.model.graph.node.append(helper.make_node("Slice", inputs, [name]))

    def change_interface(self):
        graph = self.rng.choice(self.graphs)
        ports = self.rng.choice([graph.input, graph.output, graph.output])
        if self.rng.random() < 0.4:
            ports.pop(self.rng.randrange(len(ports)))
        else:
            ports.add(name=self.value_name())

    def change_opset(self):
        self.model.opset_import[0].version = self.rng.randrange(6, _core.NEWEST_OPSET + 2)

    def change_metadata(self):
        """A checkpoint keeps its options and counters there."""
        entries = self.model.metadata_props
        entry = self.rng.choice(entries)
        if self.rng.random() < 0.15:
            entries.remove(entry)
        else:
            values = [self.integer(), self.rng.randrange(3), self.rng.choice(REALS)]
            values += [self.value_name(), self.rng.choice(entries).value]
            entry.value = str(self.rng.choice(values))

    def rename(self):
        self.rng.choice(self.nodes).name = self.rng.choice(NAMES)


WEIGHTS = {
    Mutator.set_element: 10,
    Mutator.resize: 8,
    Mutator.resize_everywhere: 5,
    Mutator.cast: 3,
    Mutator.cast_all_floats: 4,
    Mutator.lie_about_tensor: 1,
    Mutator.make_sparse: 1,
    Mutator.freeze_feeds: 6,
    Mutator.change_attribute: 8,
    Mutator.set_attribute: 8,
    Mutator.change_op: 4,
    Mutator.rewire: 5,
    Mutator.add_constant_input: 3,
    Mutator.stride_an_input: 3,
    Mutator.change_interface: 3,
    Mutator.change_opset: 2,
    Mutator.rename: 1,
}


def mutate_structure(rng, model, feeds):
    weights = WEIGHTS | {Mutator.change_metadata: 2 * len(model.metadata_props)}
    count = rng.choice([1, 2, 2, 3, 4])
    for mutation in rng.choices(list(weights), list(weights.values()), k=count):
        try:
            mutation(Mutator(rng, model, feeds))
        except (IndexError, ValueError, MemoryError, OverflowError):
            continue  # This model has nothing of the kind to change.


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        length = rng.choice([1, 2, 4, 16])
        # Most keep the length, or the enclosing messages would stop the reader at once.
        removed, added = rng.choice(
            [(1, bytes([data[at] ^ 1 << rng.randrange(8)]))] * 4
            + [
                (1, rng.randbytes(1)),
                (length, data[other : other + length]),
                (9, b"\xff" * 9),
                (length, b"\0"),
                (0, data[other : other + length]),
                (len(data), b"\0"),
            ]
        )
        data[at : at + removed] = added
    return bytes(data)
