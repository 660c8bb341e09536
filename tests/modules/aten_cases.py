"""Calls of PyTorch's operators, on `x` and `y` of shape [batch, time, 4]."""

import functools
import math

import torch
from torch.nn import functional as F


def labels(y):
    return y.argmax(-1)


def positive(x):
    return x.abs() + 0.5


def weights(x, *shape):
    return torch.arange(math.prod(shape), dtype=x.dtype).sin().reshape(shape) * x[0, 0, 0]


def written(change):
    def run(x, y):
        z = x * 1
        change(z, y)
        return z

    return run


def assigned(index, source):
    return written(lambda z, y: z.__setitem__(index(y) if callable(index) else index, source(y)))


UNARY = """
    abs neg sign exp expm1 exp2 sin cos tan atan sinh cosh tanh asinh erf erfc floor ceil round
    trunc frac square sigmoid relu clone sinc deg2rad isnan isinf isfinite logical_not
    nan_to_num ravel
"""
OF_POSITIVES = """
    log log2 log10 log1p sqrt rsqrt reciprocal
"""
ACTIVATIONS = """
    relu6 elu selu celu gelu silu mish hardswish hardsigmoid hardtanh leaky_relu softplus
    softsign logsigmoid tanhshrink hardshrink softshrink glu normalize
"""
BINARY = """
    add sub mul maximum minimum max min eq ne lt le gt ge logaddexp logical_and logical_or
    logical_xor isclose
"""
BY_POSITIVES = """
    div true_divide remainder fmod atan2 hypot xlogy
"""
REDUCTIONS = """
    sum mean prod amax amin std var logsumexp argmax argmin nansum nanmean
"""
PAIR_LOSSES = """
    mse_loss l1_loss huber_loss smooth_l1_loss soft_margin_loss
"""


def each(names, owner, call):
    """A case for each of the named functions, which `call` takes first."""
    return {name: functools.partial(call, getattr(owner, name)) for name in names.split()}


OPEN = {
    **each(UNARY, torch, lambda f, x, y: f(x)),
    **each(OF_POSITIVES, torch, lambda f, x, y: f(positive(x))),
    **each(ACTIVATIONS, F, lambda f, x, y: f(x * 3)),
    **each(BINARY, torch, lambda f, x, y: f(x, y[:, :1])),
    **each(BY_POSITIVES, torch, lambda f, x, y: f(x, positive(y))),
    **each(REDUCTIONS, torch, lambda f, x, y: (f(x, 1), f(x, dim=-1, keepdim=True))),
    **each(
        PAIR_LOSSES,
        F,
        lambda f, x, y: [f(x, y.detach(), reduction=r) for r in ("mean", "sum", "none")],
    ),
    "whole_reductions": lambda x, y: (
        x.sum(),
        x.mean(),
        x.max(),
        x.min(),
        x.std(),
        x.var(False),
        x.argmax(),
        x.norm(),
    ),
    "inverse_functions": lambda x, y: (
        (x / 9).asin(),
        (x / 9).acos(),
        (x / 9).atanh(),
        (positive(x) + 1).acosh(),
        x.sigmoid().logit(0.2),
    ),
    "scalars": lambda x, y: (
        2 - x,
        x * 3,
        1 / positive(x),
        x**2,
        2**x,
        positive(x) ** 0.3,
        x.add(y, alpha=2),
        x.detach() // 0.75,
        x % 0.75,
    ),
    "powers": lambda x, y: positive(x) ** y,
    "rounded_division": lambda x, y: [
        torch.div(x, positive(y), rounding_mode=m) for m in ("floor", "trunc")
    ],
    "integers": lambda x, y: (
        (n := labels(y) - 2) // 2,
        n % 3,
        n.fmod(2),
        n / 2,
        n * x[..., 0],
        n & 1,
        ~n,
        n.abs().sum(),
        n.int() + 1,
    ),
    "flags": lambda x, y: (
        (a := x > 0) & (b := y > 0),
        a | b,
        a ^ b,
        ~a,
        a + b,
        a * b,
        a.sum(1),
        a.any(-1),
        a.all(),
        a == b,
        a * x,
        torch.where(a, a, b),
    ),
    "casts": lambda x, y: (x.float().double(), x.long(), x.bool(), labels(y).type_as(x), x.to(y)),
    "ternary": lambda x, y: (
        torch.addcmul(x, y, x, value=2),
        torch.addcdiv(x, y, positive(x)),
        x.lerp(y, 0.3),
        x.lerp(y, x),
    ),
    "where": lambda x, y: (
        torch.where(x > y, x, 0.5),
        torch.where(x > 0, 1.0, 2.0),
        x.masked_fill(y > 0, -1),
        x.where(y > 0, y),
    ),
    "clamp": lambda x, y: (
        x.clamp(-0.5, 1),
        x.clamp(min=0),
        x.clamp_max(0),
        x.clip(y, y + 1),
        x.clamp_min(y),
        x.clamp(max=y),
    ),
    "activation_options": lambda x, y: (
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 1),
        F.elu(x, 0.3),
        F.threshold(x, 0.5, -1),
        F.celu(x, 2),
    ),
    "prelu": lambda x, y: F.prelu(x.transpose(1, 2), y[0, 0]),
    "extremes": lambda x, y: (*x.max(1), *x.min(-1, keepdim=True)),
    "spreads": lambda x, y: (
        *torch.std_mean(x, (0, 1)),
        *torch.var_mean(x, -1, correction=0, keepdim=True),
    ),
    "norms": lambda x, y: (
        [x.norm(p, -1) for p in (0, 1, 2, 3, math.inf)]
        + [
            torch.linalg.norm(x, dim=1),
            F.cosine_similarity(x, y + 0.1, -1),
            F.pairwise_distance(x, y),
        ]
    ),
    "distances": lambda x, y: (torch.cdist(x, y), torch.cdist(x, y[0], 1), torch.dist(x, y, 3)),
    "median": lambda x, y: x.median(),
    "running_extremes": lambda x, y: (*x.cummax(1), *x.cummin(-1)),
    "signs": lambda x, y: (
        x.copysign(y),
        y.signbit(),
        x.fmax(y),
        x.fmin(y),
        (x * 8).round(decimals=-1),
        x.ldexp(y.detach()),
        F.rrelu(x),
    ),
    "searches": lambda x, y: (
        torch.bucketize(x, torch.arange(3)),
        torch.searchsorted(y.sort()[0], x, right=True),
        torch.isin(labels(x), labels(y)[0, :1]),
        labels(y).flatten().bincount(minlength=2),
        torch.repeat_interleave(labels(y)[0]),
    ),
    "scatter_reduce": lambda x, y: [
        x.scatter_reduce(
            2,
            labels(y)[..., None].expand_as(y),
            y + torch.arange(1, 5) / 64,
            kind,
            include_self=own,
        )
        for kind in ("sum", "mean", "amax")
        for own in (False, True)
    ],
    "other_scatters": lambda x, y: (
        x.masked_scatter(y > 0, y),
        x.slice_scatter(y[..., :2], 2, 1, 3),
        x.as_strided((2, 3), (4, 2), 1),
        torch.addbmm(y[0, 0], x.mT, y, alpha=2),
    ),
    "embedding_bag": lambda x, y: [
        F.embedding_bag(
            labels(y).flatten(), x[0, :2].T, torch.tensor([0, 1, 1, 4]), mode=mode, padding_idx=3
        )
        for mode in ("sum", "mean", "max")
    ],
    "pools_with_indices": lambda x, y: (
        *F.max_pool1d(x.mT, 2, return_indices=True),
        *F.max_pool2d(x, 2, return_indices=True),
        *F.adaptive_max_pool2d(x, (2, 3), True),
        F.avg_pool2d(x, 2, divisor_override=3),
    ),
    "count_nonzero": lambda x, y: torch.count_nonzero(x, 1),
    "softmax": lambda x, y: (x.softmax(1), F.log_softmax(x, -1), F.softmin(x, 0)),
    "cumsum": lambda x, y: (
        x.cumsum(1),
        (y > 0).cumsum(-1),
        x.diff(dim=1),
        x.diff(prepend=y[..., :1]),
    ),
    "cumprod": lambda x, y: x.cumprod(1),
    "logcumsumexp": lambda x, y: x.logcumsumexp(1),
    "ranks": lambda x, y: (
        *x.sort(dim=1, descending=True, stable=True),
        *(x + torch.arange(4) / 64).topk(2),
        x.argsort(stable=True),
        (x + torch.arange(4) / 64).median(-1)[0],
    ),
    "reshapes": lambda x, y: (
        x.view(-1, 4),
        x.reshape(x.size(0), -1),
        x.flatten(0, 1),
        x.unflatten(2, (2, -1)),
        x.flatten().view_as(y),
        x[:, :1].squeeze(1),
        x.unsqueeze(-1),
    ),
    "transposes": lambda x, y: (
        x.permute(2, 0, 1),
        x.transpose(0, -1),
        x[0].t(),
        x[0].T,
        x.mT,
        x.movedim(0, 2),
        x.swapaxes(0, 1),
    ),
    "expansions": lambda x, y: (
        x[:1].expand(y.shape[0], -1, -1),
        x[:, :1].expand_as(y),
        x.repeat(2, 1, 1, 2),
        x.tile(2),
        x.repeat_interleave(2, 1),
        *torch.broadcast_tensors(x[:1], y),
    ),
    "slices": lambda x, y: (
        x[:, 1:],
        x[:, :-1],
        x[..., ::2],
        x[:, -1],
        x[None, ..., None, 1],
        x[:, :4],
        x[:, -4:],
        x.narrow(1, 1, 2),
        x[:, : x.size(1) // 2],
        x[:, x.size(1) - 1],
    ),
    "splits": lambda x, y: (
        *x.chunk(2, -1),
        *x.split([1, 3], -1),
        *x.split(3, -1),
        *x.unbind(-1),
        *x.chunk(2, 1),
    ),
    "joins": lambda x, y: (
        torch.cat([x, y], 1),
        torch.stack([x, y], -1),
        torch.cat([x.new_empty(0), x]),
        torch.hstack([x, y]),
    ),
    "flips": lambda x, y: (x.flip(0, 1), x.roll(1, 1), x.roll((-1, 5), (0, 2)), x.roll(3)),
    "triangles": lambda x, y: (x.tril(), x.triu(1)),
    "pads": lambda x, y: (
        F.pad(x, (1, 2, 2, 0), value=3),
        F.pad(x, (-1, 1)),
        *(F.pad(x.mT, (2, 1), m) for m in ("reflect", "replicate", "circular")),
    ),
    "unfold": lambda x, y: x.unfold(1, 2, 2),
    "diagonal": lambda x, y: (x.mT @ y).diagonal(1, 1, 2),
    "indices": lambda x, y: (
        x[:, [0, -1]],
        x[0, 0][labels(y)],
        x[torch.arange(x.size(0)), labels(y)[:, 0] % 2],
        x[:, [0, 1], [1, 3]],
        x[[0, 1], :, [[1], [2]]],
    ),
    "masks": lambda x, y: (
        x[y > 0],
        x[y[..., 0] > 0].sum(0),
        x.masked_select(y > 0),
        (y > 0).nonzero(),
        *torch.where(y > 0),
    ),
    "gathers": lambda x, y: (
        x.gather(2, labels(y)[..., None]),
        x.index_select(2, labels(y)[0]),
        F.one_hot(labels(y), 4),
        F.embedding(labels(y), x[0, :1].T, 1),
    ),
    "scatters": lambda x, y: (
        x.scatter(2, (n := labels(y)[..., None]), y[..., :1]),
        x.scatter(2, n, 1.0),
        x.scatter_add(2, n.expand_as(y), y),
        x.index_add(2, torch.tensor([1, 1, 0, 2]), y),
        x.index_fill(2, torch.tensor([1]), 2),
    ),
    "assign_row": assigned((slice(None), 1), lambda y: y[:, 0]),
    "assign_last_row": assigned((slice(None), -1), lambda y: 0.5),
    "assign_slice": assigned((..., slice(1, 3)), lambda y: y[..., :1]),
    "assign_mask": assigned(lambda y: y > 0, lambda y: 2),
    "assign_rows_by_mask": assigned(lambda y: y[..., 0] > 0, lambda y: y[0, 0]),
    "assign_indices": assigned((slice(None), [1, 0]), lambda y: y[:, :2]),
    "in_place": written(lambda z, y: z.add_(y).mul_(2).clamp_(max=1).masked_fill_(y > 1, 0).sin_()),
    "in_place_through_views": written(
        lambda z, y: (
            z.view(-1)[::3].mul_(2),
            z.mT[:, 1].add_(y[..., 0]),
            z[0].zero_(),
            z[..., 2:].sub_(1),
        )
    ),
    "a_view_sees_later_writes": lambda x, y: (lambda z, view: (z.add_(y), view.sin())[1])(
        (z := x * 1), z[:, 1:]
    ),
    "in_place_without_gradient": written(lambda z, y: torch.no_grad()(z.clamp_)(min=0)),
    "reshaped_in_place": written(lambda z, y: z.unsqueeze_(0).transpose_(1, 2).add_(1)),
    "creation": lambda x, y: (
        x + torch.ones_like(y),
        x.new_full((x.size(0), 2), 3),
        torch.zeros(x.shape),
        torch.arange(x.size(1)),
        torch.arange(0.5, 2, 0.25),
        torch.eye(x.size(1)),
        torch.linspace(0, 1, 5, dtype=x.dtype),
        torch.tensor([x.size(0), 2]),
    ),
    "sizes_as_numbers": lambda x, y: (
        x / x.size(1),
        x.sum() / (x.shape[0] * x.shape[1] - 1),
        x * x.numel(),
        x * x.size(-1) ** -0.5,
    ),
    "products": lambda x, y: (
        x @ y.mT,
        x[0] @ y[0, 0],
        x[0, 0] @ y[0, 0],
        torch.bmm(x.mT, y),
        torch.baddbmm(x[..., :1], x, y.mT, beta=2, alpha=3),
        torch.addmm(y[0, 0], x[0], weights(y, 4, 4)),
        torch.outer(x[0, 0], y[0, :, 0]),
    ),
    "linear": lambda x, y: (
        F.linear(x, weights(y, 3, 4), y[0, 0, :3]),
        F.linear(x[0], weights(y, 3, 4)),
        F.bilinear(x, y, weights(y, 2, 4, 4)),
    ),
    "einsum": lambda x, y: (
        torch.einsum("btf, bsf -> bts", x, y),
        torch.einsum("...f->f", x),
        torch.einsum("btf->fbt", x),
    ),
    "attention": lambda x, y: (
        F.scaled_dot_product_attention(x, y, x, is_causal=True),
        F.scaled_dot_product_attention(x, y, y, x @ y.mT > 0, scale=2),
    ),
    "normalisations": lambda x, y: (
        F.layer_norm(x, [4], y[0, 0], y[1, 0]),
        F.layer_norm(x, [4]),
        F.rms_norm(x, [4], y[0, 0], 1e-3),
        F.group_norm(x.mT, 2, y[0, 0]),
        F.instance_norm(x.mT, bias=y[0, 0], eps=0.5),
        F.batch_norm(x.mT, None, None, y[0, 0], training=True),
    ),
    "convolutions": lambda x, y: (
        F.conv1d(x.mT, weights(y, 4, 2, 3), y[0, 0], 2, 1, groups=2),
        F.conv1d(x[0].T, weights(y, 3, 4, 3), padding="same", dilation=2),
        F.conv2d(x[:, None], weights(y, 2, 1, 2, 2)),
        F.conv_transpose1d(x.mT, weights(y, 4, 2, 3), None, 2, 1, 1),
    ),
    "pools": lambda x, y: (
        F.max_pool1d(x.mT, 2),
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        F.avg_pool1d(x.mT, 3, 2, 1, True, False),
        F.avg_pool2d(x[:, None], (1, 2)),
    ),
    "adaptive_pools": lambda x, y: (
        F.adaptive_avg_pool1d(x.mT, 1),
        F.adaptive_avg_pool2d(x, (2, 3)),
        F.adaptive_max_pool1d(x.mT, 2),
    ),
    "interpolation": lambda x, y: (
        F.interpolate(x.mT, scale_factor=2),
        F.interpolate(x.mT, 7),
        F.interpolate(x.mT, 9, mode="linear"),
        F.interpolate(x[:, None], scale_factor=1.5, mode="bilinear", align_corners=True),
    ),
    "cross_entropy": lambda x, y: [
        F.cross_entropy(
            x.mT,
            labels(y),
            positive(y[0, 0]).detach(),
            ignore_index=2,
            reduction=r,
            label_smoothing=s,
        )
        for r in ("mean", "none")
        for s in (0, 0.1, 0.25)
    ],
    "soft_cross_entropy": lambda x, y: (
        F.cross_entropy(x.mT, y.mT.softmax(1), label_smoothing=0.1),
        F.cross_entropy(x[0, 0], labels(y)[0, 0]),
    ),
    "likelihoods": lambda x, y: (
        F.nll_loss(x[0], labels(y)[0]),
        F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean"),
        F.poisson_nll_loss(x, y),
        F.gaussian_nll_loss(x, y, positive(y)),
    ),
    "binary_losses": lambda x, y: (
        F.binary_cross_entropy(x.sigmoid(), y.sigmoid()),
        F.binary_cross_entropy_with_logits(
            x * 30, y.sigmoid().detach(), pos_weight=positive(y[0, 0]).detach()
        ),
    ),
    "margins": lambda x, y: (
        F.margin_ranking_loss(x, y, y.sign().detach(), 0.3),
        F.triplet_margin_loss(x, y, x.flip(0)),
    ),
    "distributions": lambda x, y: (
        torch.distributions.Normal(x, positive(y)).log_prob(y),
        (d := torch.distributions.Categorical(logits=x)).log_prob(labels(y)),
        d.entropy(),
    ),
}
"""One capture serves all shapes."""

PINNED = {
    "len": lambda x, y: x / len(x),
    "root_of_a_size": lambda x, y: x / math.sqrt(x.size(1)),
    "iteration": lambda x, y: sum(frame * n for n, frame in enumerate(x)),
    "tensordot": lambda x, y: torch.tensordot(x, y, ([0, 1], [0, 1])),
    "take_along_dim": lambda x, y: x.take_along_dim(labels(y)[..., None], -1),
    "diag_embed": lambda x, y: torch.diag_embed(x),
    "meshgrid": lambda x, y: torch.meshgrid(x[0, :, 0], y[:, 0, 0], indexing="ij"),
    "kron": lambda x, y: torch.kron(x[0], y[1]),
    "pixel_shuffle": lambda x, y: F.pixel_shuffle(x.permute(2, 0, 1), 2),
    "tensor_split": lambda x, y: x.tensor_split(2, 1),
}
"""Each shape gets a capture of its own."""
