"""What each rank of test_data_parallel.py runs: the function that the argument names."""

import signal
import sys
import time

import numpy as np
import pytest
from mpi4py import MPI

import recurra
from recurra import Error
from support.training import assert_same_weights, recurrent_model, sequences

COMM = MPI.COMM_WORLD
RANK = COMM.Get_rank()


def trainers(**options):
    """A trainer of the group, whose ranks start from different weights, and one that is alone."""
    options = {"optimizer": recurra.optim.Adam(0.01), "clip_norm": 0.2, "threads": 1} | options
    together = recurra.Trainer(recurrent_model(dtype="f8", seed=RANK), comm=COMM, **options)
    return together, recurra.Trainer(recurrent_model(dtype="f8"), **options)


def assert_all_close(got, wanted):
    assert wanted and got.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], rtol=0, atol=1e-12, err_msg=name)


def steps():
    feeds, target = sequences(dtype="f8")
    classes = target.argmax(-1)
    classes[:, :3] = classes[2:, 7] = -100
    cases = [
        ({}, target),
        ({"loss_options": {"reduction": "sum"}}, target),
        ({"loss": "cross_entropy"}, classes),
    ]
    for options, wanted in cases:
        together, alone = trainers(**options)
        for cut in (5, 3, 0, 10, 9):
            rows = slice(cut) if RANK == 0 else slice(cut, None)
            shard = ({"x": feeds["x"][:, rows]}, wanted[:, rows])
            whole = alone.gradients(feeds, wanted, inputs=True)
            assert_all_close(
                together.gradients(*shard, inputs=True), whole | {"x": whole["x"][:, rows]}
            )
            assert together.evaluate(*shard) == pytest.approx(alone.evaluate(feeds, wanted), 1e-12)
            assert together.step(*shard) == pytest.approx(alone.step(feeds, wanted), 1e-12)
        assert_all_close(together.get_weights(), alone.get_weights())

    together, untouched = trainers()
    with pytest.warns(RuntimeWarning, match="skipped"):
        together.step(feeds, target * (np.nan if RANK == 1 else 1))
    assert_same_weights(together, untouched)


def ctc():
    """Its mean divides each row's loss by that row's labels, so it is no sum over a count."""
    feeds, _ = sequences(dtype="f8")
    labels = np.array([[1, 1], [1, -100]] * 5)
    together, alone = trainers(loss="ctc")
    rows = slice(3) if RANK == 0 else slice(3, None)
    shard = ({"x": feeds["x"][:, rows]}, labels[rows])
    assert_all_close(together.gradients(*shard), alone.gradients(feeds, labels))
    assert together.step(*shard) == pytest.approx(alone.step(feeds, labels), 1e-12)


def accumulation():
    feeds, target = sequences(dtype="f8")
    optimizer = recurra.optim.LAMB(0.05, eps=0.1, groups=[{"params": ["head*"], "lr": 0.1}])
    together, _ = trainers(optimizer=optimizer, accumulate=3)
    _, alone = trainers(optimizer=optimizer)
    for cuts in ((0, 1, 4), (4, 4, 5), (5, 8, 10)) * 2:
        rows = slice(*cuts[RANK : RANK + 2])
        together.step({"x": feeds["x"][:, rows]}, target[:, rows])
        if RANK == 0:
            together.checkpoint("last.onnx")
        COMM.Barrier()
        together = recurra.Trainer.resume("last.onnx", comm=COMM)
    for _ in range(2):
        alone.step(feeds, target)
    assert_all_close(together.get_weights(), alone.get_weights())
    together.fit(feeds, target, 2, batch_size=2, progress=False)
    alone.fit(feeds, target, 2, batch_size=6, progress=False)
    assert_all_close(together.get_weights(), alone.get_weights())


def fit():
    data, held_out = sequences(samples=9, dtype="f8"), sequences(samples=5, dtype="f8", seed=1)
    rows = slice(2) if RANK == 0 else slice(2, None)
    shard = ({"x": data[0]["x"][:, rows]}, data[1][:, rows])
    options = {"batch_size": 4, "validation": held_out, "progress": False}
    for given in (data, shard):
        together, alone = trainers()
        first = together.fit(*given, epochs=1, checkpoint="last.onnx", **options)
        COMM.Barrier()
        together = recurra.Trainer.resume("last.onnx", comm=COMM)
        rest = together.fit(*given, epochs=2, **options)
        whole = alone.fit(*data, epochs=3, **options)
        assert_all_close({key: first[key] + rest[key] for key in whole}, whole)
        assert_all_close(together.get_weights(), alone.get_weights())

    def ctrl_c_on_one_rank(_):
        if RANK == 1:
            signal.raise_signal(signal.SIGINT)

    history = together.fit(*data, epochs=50, on_epoch=ctrl_c_on_one_rank, **options)
    assert (history.stopped, len(history["loss"])) == ("interrupted", 1)


def fail_on_rank_one(failure):
    trainer, _ = trainers()
    trainer.step(*sequences())
    if RANK == 1:
        failure(trainer)
    trainer.step(*sequences())


def module():
    import torch

    from support.modules import Net, assert_same

    def forward(net, x):
        net.norm(x)  # For its statistics alone, as each rank normalises by its own.
        return net.gru(x + net.shift)[0]

    def make(seed):
        torch.manual_seed(seed)
        parts = {"gru": torch.nn.GRU(3, 3, batch_first=True), "unused": torch.nn.Linear(1, 1)}
        parts |= {"norm": torch.nn.BatchNorm1d(5), "shift": torch.nn.Buffer(torch.randn(3))}
        return Net(forward, **parts).double()

    for loss in ("mse", torch.nn.L1Loss(reduction="sum"), torch.nn.HuberLoss()):
        ours, joined = make(RANK), make(0)
        together = recurra.Trainer(ours, loss, recurra.optim.AdamW(0.01), comm=COMM, threads=1)
        alone = recurra.Trainer(joined, loss, recurra.optim.AdamW(0.01), threads=1)
        x, y = torch.randn(2, 10, 5, 3, dtype=torch.float64)
        for cut in (5, 3, 0, 10):
            rows = slice(cut) if RANK == 0 else slice(cut, None)
            assert together.step(x[rows], y[rows]) == pytest.approx(alone.step(x, y), rel=1e-12)
        for trainer in (together, alone):
            trainer.fit(x, y, 2, batch_size=4, progress=False)
        assert_all_close(together.get_weights(), alone.get_weights())
        assert_same(ours.norm.running_mean, joined.norm.running_mean)


def uneven_data():
    """Lists of sequences with a metric, and loaders of different lengths."""
    (feeds, target), lengths = sequences(samples=9, dtype="f8"), [6, 2, 3, 6, 1, 3, 3, 5, 6]
    xs, ys = ([a[:n, row] for row, n in enumerate(lengths)] for a in (feeds["x"], target))
    options = {"batch_size": 4, "validation": (xs, ys), "metrics": "mae", "progress": False}
    for rows in (slice(None), slice(2) if RANK == 0 else slice(2, None)):
        together, alone = trainers()
        history = together.fit(xs[rows], ys[rows], 2, **options)
        assert_all_close(history, alone.fit(xs, ys, 2, **options))
        assert_all_close(together.get_weights(), alone.get_weights())

    def batches(*spans):
        return [(feeds["x"][:, slice(*span)], target[:, slice(*span)]) for span in spans]

    together, alone = trainers()
    together.fit(batches((0, 2)) if RANK else batches((2, 5), (5, 9)), epochs=2, progress=False)
    alone.fit(batches((0, 5), (5, 9)), epochs=2, progress=False)
    assert_all_close(together.get_weights(), alone.get_weights())
    on_epoch = (lambda history: history.stop()) if RANK == 0 else None
    history = together.fit(feeds, target, 5, on_epoch=on_epoch, progress=False)
    assert (history.stopped, len(history["loss"])) == ("requested", 1)


def shared_errors():
    """Whatever fails on one rank raises on both, which then go on as if it had not been tried."""
    import torch

    (feeds, target), (together, alone) = sequences(dtype="f8"), trainers()
    wrong = target[:, :3] if RANK else target
    torch.manual_seed(0)
    layer = recurra.Trainer(torch.nn.Linear(3, 2).double(), comm=COMM, threads=1)

    def broken_loader():
        yield from () if RANK else [(feeds, target)]
        raise Error("a bad disk")

    def fails_on_rank_one(_):
        if RANK:
            raise Error("a bad callback")

    still, _ = trainers()
    alone.checkpoint(f"c{RANK}")
    for call, text in (
        (lambda: together.step(feeds, wrong), "shape"),
        (lambda: together.evaluate(feeds, wrong), "shape"),
        (lambda: together.gradients(feeds, wrong), "shape"),
        (lambda: together.fit(feeds, wrong, progress=False), "10 samples"),
        (lambda: together.fit(broken_loader, progress=False), "a bad disk"),
        (lambda: together.fit(feeds, target, checkpoint="/proc/c"), "cannot write"),
        (lambda: still.fit(feeds, target, on_epoch=fails_on_rank_one), "a bad callback"),
        (lambda: layer.step(feeds["x"], wrong), "shape"),
        (lambda: recurra.Trainer("absent" if RANK else recurrent_model(), comm=COMM), "absent"),
        (lambda: recurra.Trainer.resume("absent" if RANK else "c0", comm=COMM), "absent"),
        (lambda: recurra.Trainer.resume(f"c{RANK}", loss=RANK or None, comm=COMM), "Leave out"),
    ):
        with pytest.raises(Error, match=text):
            call()
    for trainer in (together, alone):
        trainer.step(feeds, target)
    assert_all_close(together.get_weights(), alone.get_weights())


def interrupted_wait():
    """Ctrl-C on a rank that waits for the other comes when the step is done."""
    together, alone = trainers()
    alone.step(*sequences(dtype="f8"))
    if RANK == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1)
        with pytest.raises(KeyboardInterrupt):
            together.step(*sequences(dtype="f8"))
    else:
        time.sleep(2)
        together.step(*sequences(dtype="f8"))
    assert_all_close(together.get_weights(), alone.get_weights())


def finalized():
    trainer, _ = trainers()
    if RANK == 1:
        MPI.Finalize()
    with pytest.raises(Error, match="finalized MPI" if RANK else "rank 1 has exited"):
        trainer.step(*sequences())


def bad_feed():
    fail_on_rank_one(lambda trainer: trainer.step({}, [0]))


def quiet_exit():
    fail_on_rank_one(lambda _: sys.exit(0))


def killed():
    fail_on_rank_one(lambda _: signal.raise_signal(signal.SIGKILL))


def other_model():
    recurra.Trainer(recurrent_model(hidden=4 + RANK), comm=COMM)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed")
