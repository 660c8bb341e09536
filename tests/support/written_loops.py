"""Recurrences as people write them in PyTorch. Each takes x of shape [batch, time, 4]."""

import copy
import io

import torch
from torch import nn

WIDTH = 4


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.r, self.head = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.first = nn.Parameter(torch.randn(WIDTH))

    def zeros(self, x):
        return torch.zeros(x.size(0), 4, dtype=x.dtype)

    def step(self, frame, h):
        return torch.sin(self.w(frame) + self.r(h))


class Appends(Layers):
    def forward(self, x):
        h, frames = self.zeros(x), []
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            frames.append(self.head(h))
        return torch.stack(frames, dim=1)


class Unbinds(Layers):
    def forward(self, x):
        h, frames = self.first.expand(x.size(0), 4), []
        for frame in x.unbind(1):
            h = self.step(frame, h)
            frames.append(h)
        return torch.stack(frames, dim=1)


class KeepsTheAxis(Layers):
    def forward(self, x):
        h, frames = self.zeros(x).unsqueeze(1), []
        for t in range(x.size(1)):
            h = self.step(x[:, t : t + 1], h)
            frames.append(h)
        return torch.cat(frames, dim=1)


class Assigns(Layers):
    def forward(self, x):
        h, out = self.zeros(x), torch.zeros_like(x)
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            out[:, t] = h
        return out


class AssignsSlices(Layers):
    def forward(self, x):
        h, out = self.zeros(x), torch.zeros_like(x)
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            out[:, t : t + 1] = h.unsqueeze(1)
        return out


class TakesItsShapeFromAFrame(Layers):
    def forward(self, x):
        frames, out = x.unbind(1), []
        h = torch.zeros_like(frames[0])
        for frame in frames:
            h = self.step(frame, h)
            out.append(h)
        return torch.stack(out, dim=1)


class AssignsTimeMajor(Layers):
    def forward(self, x):
        x = x.transpose(0, 1)
        h, out = self.zeros(x[0]), torch.zeros(x.size(0), x.size(1), 4, dtype=x.dtype)
        for t in range(x.size(0)):
            h = self.step(x[t], h)
            out[t] = h
        return out.transpose(0, 1)


class Grows(Layers):
    def forward(self, x):
        h, out = self.zeros(x), torch.zeros(x.size(0), 0, 4, dtype=x.dtype)
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            out = torch.cat([out, h.unsqueeze(1)], dim=1)
        return out


class Whiles(Layers):
    def forward(self, x):
        h, frames, t = self.zeros(x), [], 0
        while t < x.size(1):
            h = self.step(x[:, t], h)
            frames.append(h)
            t += 1
        return torch.stack(frames, dim=1)


class TwoHeads(Layers):
    def forward(self, x):
        h, some, others = self.zeros(x), [], []
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            some.append(self.head(h))
            others.append(h * x[:, t])
        return torch.stack(some, dim=1) - torch.stack(others, dim=1)


class TwoLoops(Layers):
    def forward(self, x):
        for _ in range(2):
            h, frames = self.zeros(x), []
            for t in range(x.size(1)):
                h = self.step(x[:, t], h)
                frames.append(h)
            x = self.head(torch.stack(frames, dim=1))
        return x


class LooksBack(Layers):
    def forward(self, x):
        h, older, before, frames = self.zeros(x), self.zeros(x), self.zeros(x), []
        for t in range(x.size(1)):
            h, older = self.step(x[:, t] - before, h + older), h
            before = x[:, t]
            frames.append(h)
        return torch.stack(frames, dim=1)


class StartsOtherwise(Layers):
    def forward(self, x):
        h, frames = self.zeros(x), []
        for t in range(x.size(1)):
            h = torch.cos(self.head(x[:, t])) if t == 0 else self.step(x[:, t], h)
            frames.append(h)
        return torch.stack(frames, dim=1)


class WarmsUp(Layers):
    def forward(self, x):
        h, frames = self.zeros(x), []
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            if t < 2:
                h = h * 0.5
            frames.append(self.head(h))
        return torch.stack(frames, dim=1)


class StartsFromANumber(Layers):
    def forward(self, x):
        h, frames = torch.ones(1, dtype=x.dtype), []
        decay = self.w(x).sigmoid()
        for t in range(x.size(1)):
            h = decay[:, t] * h + x[:, t]
            frames.append(h)
        return torch.stack(frames, dim=1)


class StartsFromTheFirstFrame(Layers):
    def forward(self, x):
        h, frames = x[:, 0], []
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            frames.append(h)
        return torch.stack(frames, dim=1)


class HasNoState(Layers):
    def forward(self, x):
        return torch.stack([self.w(x[:, t]).tanh() for t in range(x.size(1))], dim=1)


class Dilated(Layers):
    def forward(self, x):
        frames = [self.zeros(x), self.zeros(x), self.zeros(x)]
        for t in range(x.size(1)):
            frames.append(self.step(x[:, t], frames[-3]))
        return torch.stack(frames, dim=1)[:, 3:]


class Classifies(Layers):
    def forward(self, x):
        h = self.zeros(x)
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
        return self.head(h)


class EndsOtherwise(Layers):
    def forward(self, x):
        h, frames = self.zeros(x), []
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            frames.append(self.head(h) if t == x.size(1) - 1 else h)
        return torch.stack(frames, dim=1)


class ResetsNowAndThen(Layers):
    def forward(self, x):
        h, frames = self.zeros(x), []
        for t in range(x.size(1)):
            h = self.step(x[:, t], -h if t % 8 == 7 else h)
            frames.append(h)
        return torch.stack(frames, dim=1)


class Counts(Layers):
    def forward(self, x):
        h, frames = self.zeros(x), []
        for t in range(x.size(1)):
            h = h + (self.w(x[:, t]) - h) / (t + 1.5)
            frames.append(h)
        return torch.stack(frames, dim=1)


class GoesBothWays(Layers):
    def forward(self, x):
        h, g, ahead, back = self.zeros(x), self.zeros(x), [], []
        for t in range(x.size(1)):
            h = self.step(x[:, t], h)
            ahead.append(h)
        for t in range(x.size(1) - 1, -1, -1):
            g = self.step(x[:, t], self.head(g))
            back.insert(0, g)
        return torch.stack([ahead[t] * back[t] for t in range(x.size(1))], dim=1)


class ReadsItsBuffer(Layers):
    def forward(self, x):
        out = torch.zeros(x.size(0), x.size(1) + 1, 4, dtype=x.dtype)
        for t in range(x.size(1)):
            out[:, t + 1] = self.step(x[:, t], out[:, t].clone())
        return out[:, 1:]


class Attends(Layers):
    def forward(self, x):
        h, frames = self.zeros(x), []
        for t in range(x.size(1)):
            h = self.step(x[:, : t + 1].mean(1), h)
            frames.append(h)
        return torch.stack(frames, dim=1)


class Cell(nn.Module):
    """A standard cell, written out. `op` is what it must become."""

    op, gates = "RNN", 1

    def __init__(self):
        super().__init__()
        self.w, self.r = (nn.Linear(WIDTH, self.gates * WIDTH) for _ in range(2))
        self.both = nn.Linear(2 * WIDTH, self.gates * WIDTH)
        self.head = nn.Linear(WIDTH, WIDTH)

    def step(self, x, h, c):
        return torch.tanh(self.w(x) + self.r(h)), c

    def forward(self, x):
        h, frames = torch.zeros(x.size(0), 4, dtype=x.dtype), []
        c = h + 0.5
        for t in range(x.size(1)):
            h, c = self.step(x[:, t], h, c)
            frames.append(self.head(h))
        return torch.stack(frames, dim=1)


class ReluRnn(Cell):
    def step(self, x, h, c):
        return torch.relu(self.both(torch.cat([h, torch.sin(x)], 1))), c


class Lstm(Cell):
    op, gates = "LSTM", 4

    def step(self, x, h, c):
        i, f, g, o = (self.w(x) + self.r(h)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class LstmWithAForgetBias(Lstm):
    def step(self, x, h, c):
        z = self.both(torch.cat([x, h], dim=-1))
        gates = z[:, :8].sigmoid()
        c = z[:, -4:].tanh() * gates[:, 4:] + c * (z[:, 8:12] + 1).sigmoid()
        return c.tanh() * gates[:, :4], c


class Gru(Cell):
    op, gates = "GRU", 3

    def step(self, x, h, c):
        xr, xz, xn = self.w(x).split(4, 1)
        hr, hz, hn = self.r(h).split(4, 1)
        z, n = (xz + hz).sigmoid(), (xn + (xr + hr).sigmoid() * hn).tanh()
        return (1 - z) * n + z * h, c


class GruThatResetsFirst(Gru):
    def step(self, x, h, c):
        r, z, _ = self.both(torch.cat([x, h], 1)).sigmoid().split(4, 1)
        n = (self.w(x) + self.r(r * h))[:, 8:].tanh()
        return h + z * (n - h), c


class TorchGruCell(Gru):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(WIDTH, WIDTH)

    def step(self, x, h, c):
        return self.cell(x, h), c


class TorchLstmCell(Lstm):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(WIDTH, WIDTH)

    def step(self, x, h, c):
        return self.cell(x, (h, c))


class TorchLstmByFrames(Lstm):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(WIDTH, WIDTH)

    def forward(self, x):
        h, frames = torch.zeros(1, x.size(0), 4, dtype=x.dtype), []
        c = h
        for t in range(x.size(1)):
            y, (h, c) = self.cell(x[:, t].unsqueeze(0), (h, c))
            frames.append(y.squeeze(0))
        return torch.stack(frames, dim=1)


class TwoGrus(TorchGruCell):
    def __init__(self):
        super().__init__()
        self.upper = nn.GRUCell(WIDTH, WIDTH)

    def step(self, x, h, c):
        c = self.cell(x, c)
        return self.upper(c, h), c


class LstmWithPeepholes(Lstm):
    op = None

    def step(self, x, h, c):
        i, f, g, o = (self.w(x) + self.r(h)).chunk(4, 1)
        c = (f + c).sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class GruThatHearsItself(TorchGruCell):
    op = None

    def step(self, x, h, c):
        return self.cell(x + self.head(h), h), c


def exported(kind, how, rows=2, frames=12):
    """A module in float64, and its file. `how`: script, dynamo, or a kind of trace."""
    torch.manual_seed(0)
    net, x = kind().eval(), torch.randn(rows, frames, WIDTH)
    exact, names = copy.deepcopy(net).double(), {"input_names": ["x"], "output_names": ["y"]}
    if how == "dynamo":
        program = torch.onnx.export(net, (x,), verbose=False, **names)
        return exact, program.model_proto.SerializeToString()
    both = {0: "batch", 1: "time"}
    axes = {"script": both, "trace_any_size": both, "trace_any_batch": {0: "batch"}}.get(how)
    file = io.BytesIO()
    torch.onnx.export(
        torch.jit.script(net) if how == "script" else net,
        (x,),
        file,
        dynamo=False,
        do_constant_folding=False,
        dynamic_axes=axes and {"x": axes},
        **names,
    )
    return exact, file.getvalue()
