"""Writes a model's Scan again in the other forms that exporters give a recurrence."""

import copy

import numpy as np
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1
untyped = helper.make_empty_tensor_value_info


class Writer:
    """Appends nodes to a graph. Numbers and lists among the inputs become int64 constants."""

    def __init__(self, model, prefix):
        self.model, self.prefix, self.nodes = model, prefix, []

    def constant(self, array):
        name = f"constant{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add(self, op, *inputs, outputs=1, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        names = [f"{self.prefix}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def add_many(self, op, *inputs, outputs, **attributes):
        names = self.add(op, *inputs, outputs=outputs, **attributes)
        return [names] if outputs == 1 else names

    def inline(self, body, arguments):
        """Copies a body's nodes, and gives its outputs."""
        names = {value.name: name for value, name in zip(body.input, arguments, strict=True)}
        for node in map(copy.deepcopy, body.node):
            node.input[:] = [names.get(name, name) for name in node.input]
            names |= {name: f"{self.prefix}{len(self.nodes)}_{name}" for name in node.output}
            node.output[:] = [names[name] for name in node.output]
            self.nodes.append(node)
        return [names.get(value.name, value.name) for value in body.output]


class Rewriting:
    """The Scan must be the model's first node. `stacks` are the values of its stacked outputs."""

    def __init__(self, model, steps, stacks):
        self.model, self.steps, self.stacks = copy.deepcopy(model), steps, stacks
        self.scan = model.graph.node[0]
        given = {each.name: helper.get_attribute_value(each) for each in self.scan.attribute}
        self.body = given["body"]
        count = len(self.scan.input) - given["num_scan_inputs"]
        self.firsts = list(self.scan.input[:count])

        def framed(names, side):
            axes, backs = (given[f"scan_{side}_{what}"] for what in ("axes", "directions"))
            return list(zip(names, axes, backs, strict=True))

        self.inputs = framed(self.scan.input[count:], "input")
        self.outputs = framed(self.scan.output[count:], "output")
        self.outer = Writer(self.model, "outer")

    def finish(self, results):
        for result, name in zip(results, self.scan.output, strict=True):
            self.outer.nodes.append(helper.make_node("Identity", [result], [name]))
        nodes = [*self.outer.nodes, *self.model.graph.node[1:]]
        del self.model.graph.node[:]
        self.model.graph.node.extend(nodes)
        return self.model

    def blank(self, index, axis, size):
        """A tensor like a stacked output, with this many frames."""
        shape = list(self.stacks[index].shape)
        shape[axis] = size
        return self.outer.constant(np.full(shape, 7, self.stacks[index].dtype))


def read_frame(out, how, name, axis, position):
    if how == "gather":
        return out.add("Gather", name, position, axis=axis)
    start = out.add("Unsqueeze", position, [0])
    frame = out.add("Slice", name, start, out.add("Add", start, [1]), [axis])
    return out.add("Squeeze", frame, [axis])


def write_frame(out, buffer, axis, position, frame):
    """`buffer[:, position] = frame`, as PyTorch's index_put has it."""
    position = out.add("Unsqueeze", position, [0])
    if axis == 0:
        indices = out.add("Unsqueeze", position, [0])
    else:
        rows = out.add("Range", 0, out.add("Gather", out.add("Shape", buffer), 0), 1)
        rows = out.add("Reshape", rows, [-1, 1])
        shape = out.add("Shape", out.add("Add", rows, position))
        columns = [out.add("Expand", part, shape) for part in (rows, position)]
        indices = out.add("Concat", *(out.add("Unsqueeze", c, [-1]) for c in columns), axis=-1)
    return out.add("ScatterND", buffer, indices, out.add("Unsqueeze", frame, [axis]))


def join_frame(out, tensor, axis, backwards, frame):
    parts = [tensor, out.add("Unsqueeze", frame, [axis])]
    return out.add("Concat", *(parts[::-1] if backwards else parts), axis=axis)


def as_loop(form, ends, reads, collects):
    """`ends`: "count", as PyTorch writes it; "counter", as Keras does; or "data", a true while."""
    outer, inner = form.outer, Writer(form.model, "inner")
    name, axis, _ = form.inputs[0]
    length = outer.add("Gather", outer.add("Shape", name), axis)
    now = "trip" if ends == "count" else inner.add("Cast", "counter", to=TensorProto.INT64)
    positions = now, inner.add("Sub", inner.add("Sub", length, 1), now)
    frames = [read_frame(inner, reads, x, axis, positions[back]) for x, axis, back in form.inputs]
    olds = [f"old{index}" for index in range(len(form.firsts))]
    results = inner.inline(form.body, olds + frames)
    nexts, frames = results[: len(olds)], results[len(olds) :]

    firsts = list(form.firsts)
    for index, (_, axis, back) in enumerate(form.outputs if collects != "stack" else []):
        olds.append(f"collected{index}")
        if collects == "list":
            element = helper.np_dtype_to_tensor_dtype(form.stacks[index].dtype)
            firsts.append(outer.add("SequenceEmpty", dtype=element))
            nexts.append(inner.add("SequenceInsert", olds[-1], frames[index], *[0][:back]))
        elif collects == "buffer":
            firsts.append(form.blank(index, axis, form.steps))
            nexts.append(write_frame(inner, olds[-1], axis, positions[back], frames[index]))
        else:
            firsts.append(form.blank(index, axis, 0))
            nexts.append(join_frame(inner, olds[-1], axis, back, frames[index]))

    later = inner.add("Add", "counter", np.int32(1))
    limit = outer.add("Cast", length, to=TensorProto.FLOAT)
    progress = inner.add("Cast", later, to=TensorProto.FLOAT)
    going = inner.add("Less", inner.add("Abs", progress) if ends == "data" else progress, limit)
    ends_of_body = ["going" if ends == "count" else going, later, *nexts]
    ends_of_body += frames if collects == "stack" else []
    ends_of_body = [inner.add("Identity", name) for name in ends_of_body]
    inputs = [
        helper.make_tensor_value_info("trip", TensorProto.INT64, []),
        helper.make_tensor_value_info("going", TensorProto.BOOL, []),
        *map(untyped, ["counter", *olds]),
    ]
    body = helper.make_graph(inner.nodes, "trip", inputs, list(map(untyped, ends_of_body)))
    bounds = (length, True) if ends == "count" else (END, outer.add("Less", 0, length))
    count = len(ends_of_body) - 1
    _, *made = outer.add("Loop", *bounds, np.int32(0), *firsts, outputs=count, body=body)

    for index, (_, axis, back) in enumerate(form.outputs):
        place = len(form.firsts) + index
        if collects == "list":
            made[place] = outer.add("ConcatFromSequence", made[place], axis=axis, new_axis=1)
        elif collects == "stack":
            if back:
                made[place] = outer.add("Slice", made[place], [-1], [-END], [0], [-1])
            if axis:
                order = [1, 0, *range(2, form.stacks[index].ndim)]
                made[place] = outer.add("Transpose", made[place], perm=order)
    return form.finish(made)


def as_unrolled(form, reads, collects, odd_steps=()):
    """Each of `odd_steps` is written with one more op, which changes no value."""
    out, steps = form.outer, form.steps
    parts = {
        name: out.add_many("Split", name, [1] * steps, axis=axis, outputs=steps)
        for name, axis, _ in form.inputs
        if reads == "split"
    }
    states, rows = form.firsts, []
    for step in range(steps):
        positions = step, steps - 1 - step
        frames = [
            out.add("Squeeze", parts[name][positions[back]], [axis])
            if reads == "split"
            else read_frame(out, reads, name, axis, positions[back])
            for name, axis, back in form.inputs
        ]
        if step in odd_steps:
            frames[0] = out.add("Neg", out.add("Neg", frames[0]))
        results = out.inline(form.body, states + frames)
        states = results[: len(states)]
        rows.append(results[len(states) :])

    made = []
    for index, (_, axis, back) in enumerate(form.outputs):
        frames = [row[index] for row in rows]
        if collects == "stack":
            wide = [out.add("Unsqueeze", frame, [axis]) for frame in frames]
            made.append(out.add("Concat", *(wide[::-1] if back else wide), axis=axis))
            continue
        made.append(form.blank(index, axis, steps if collects == "buffer" else 0))
        for step, frame in enumerate(frames):
            made[-1] = (
                write_frame(out, made[-1], axis, steps - 1 - step if back else step, frame)
                if collects == "buffer"
                else join_frame(out, made[-1], axis, back, frame)
            )
    return form.finish(states + made)


FORMS = {
    "counted": lambda form: as_loop(form, "count", "gather", "stack"),
    "by_its_counter": lambda form: as_loop(form, "counter", "gather", "stack"),
    "list": lambda form: as_loop(form, "count", "gather", "list"),
    "buffer": lambda form: as_loop(form, "counter", "slice", "buffer"),
    "growing": lambda form: as_loop(form, "count", "slice", "join"),
    "while_with_a_list": lambda form: as_loop(form, "data", "gather", "list"),
    "while_with_a_buffer": lambda form: as_loop(form, "data", "gather", "buffer"),
    "unrolled": lambda form: as_unrolled(form, "gather", "stack"),
    "unrolled_from_a_split": lambda form: as_unrolled(form, "split", "join"),
    "unrolled_into_a_buffer": lambda form: as_unrolled(form, "slice", "buffer"),
    "unrolled_with_odd_ends": lambda form: as_unrolled(
        form, "gather", "stack", odd_steps=(0, form.steps - 1)
    ),
}


def in_form(name, model, steps, stacks):
    return FORMS[name](Rewriting(model, steps, stacks))
