import numpy as np
import pytest
import torch
from onnx import helper

import recurra
from support.models import make_model, op_model
from support.oracles import run_recurra
from support.windows import check_against_pytorch

FLOATS = [np.float32, np.float64]
INTEGERS = [np.int32, np.int64, np.uint32, np.uint64]

MATMULS = {
    "matrices": [(13, 21), (21, 35)],
    "dot": [(9,), (9,)],
    "vector_by_matrix": [(9,), (9, 4)],
    "matrix_by_vector": [(4, 9), (9,)],
    "vector_by_batch": [(9,), (2, 3, 9, 4)],
    "batch_by_vector": [(2, 3, 4, 9), (9,)],
    "shared_matrix": [(2, 3, 5, 17), (17, 19)],
    "shared_matrix_with_batch_axes": [(5, 17), (1, 1, 17, 19)],
    "shared_left_matrix": [(5, 17), (3, 17, 19)],
    "broadcast_both_ways": [(3, 1, 4, 6), (1, 2, 6, 5)],
    "one_column": [(2, 33, 64), (64, 1)],
    "a_matrix_for_each_row": [(7, 1, 19), (7, 19, 53)],
    "a_matrix_for_each_head": [(2, 3, 1, 5), (2, 3, 5, 32)],
    "matrices_beyond_the_cache_for_each_row": [(23, 1, 70), (23, 70, 75)],
    "no_depth": [(3, 0), (0, 4)],
    "no_rows": [(2, 0, 3), (3, 4)],
}


def normal(rng, shapes, dtype):
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shapes", MATMULS.values(), ids=MATMULS.keys())
def test_matmul_matches_pytorch(shapes, dtype):
    rng = np.random.default_rng(0)
    check_against_pytorch(*op_model("MatMul", normal(rng, shapes, dtype)), torch.matmul, rng)


def test_matmul_of_transposed_views():
    rng = np.random.default_rng(0)
    feeds = dict(zip("ab", normal(rng, [(7, 3, 10), (12, 10)], np.float32), strict=True))
    nodes = [
        helper.make_node("Transpose", ["a"], ["at"], perm=[1, 0, 2]),
        helper.make_node("Transpose", ["b"], ["bt"]),
        helper.make_node("MatMul", ["at", "bt"], ["y"]),
    ]
    model = make_model(nodes, feeds, ["y"])
    check_against_pytorch(model, feeds, lambda a, b: a.transpose(0, 1) @ b.T, rng)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("shapes", MATMULS.values(), ids=MATMULS.keys())
def test_integer_matmul_wraps_as_numpy_does(shapes, dtype):
    rng = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype) for shape in shapes)
    got = run_recurra(*op_model("MatMul", [a, b]))[0]
    np.testing.assert_array_equal(got, a @ b, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("c_shape", [None, (), (11,), (6, 1), (6, 11)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (1.0, -2.0), (0.5, 0.25)])
def test_gemm_matches_pytorch(alpha, beta, trans_a, trans_b, c_shape, dtype):
    rng = np.random.default_rng(0)
    shapes = [(9, 6) if trans_a else (6, 9), (11, 9) if trans_b else (9, 11)]
    arrays = normal(rng, shapes if c_shape is None else [*shapes, c_shape], dtype)

    def gemm(a, b, c=0):
        return alpha * (a.T if trans_a else a) @ (b.T if trans_b else b) + beta * c

    model, feeds = op_model("Gemm", arrays, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
    check_against_pytorch(model, feeds, gemm, rng)


@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (2.0, 3.0), (0.5, -1.0)])
def test_integer_gemm(alpha, beta):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, shape, np.int32) for shape in [(3, 4), (5, 4), (5,)])
    got = run_recurra(*op_model("Gemm", [a, b, c], alpha=alpha, beta=beta, transB=1))[0]
    np.testing.assert_array_equal(got, (alpha * a @ b.T + beta * c).astype(np.int32), strict=True)


EINSUMS = {
    "btgi,gih->btgh": [(2, 5, 3, 9), (3, 9, 17)],
    "ij,jk": [(3, 4), (4, 5)],
    "ij,jk->ki": [(3, 4), (4, 5)],
    "bij, bjk -> ikb": [(2, 3, 4), (2, 4, 5)],
    "aB": [(2, 3)],
    "i,i": [(7,), (7,)],
    "i,j->ji": [(3,), (4,)],
    "ij->": [(3, 4)],
    ",ij->j": [(), (3, 4)],
    "ii": [(4, 4)],
    "...ii->...i": [(2, 4, 4)],
    "iji,jk->ki": [(3, 2, 3), (2, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i...j,j->...i": [(3, 2, 2, 4), (4,)],
    "ij,ij->i": [(3, 1), (3, 4)],
    "abc,cd->a": [(2, 3, 4), (4, 5)],
    "abcd,dbe->cea": [(2, 3, 4, 5), (5, 3, 6)],
    "ab,cd,bc->ad": [(2, 3), (4, 5), (3, 4)],
    "bi,oij,bj,o->bo": [(3, 4), (2, 4, 5), (3, 5), (2,)],
    "ik,kj->ij": [(3, 0), (0, 2)],
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("equation", EINSUMS)
def test_einsum_matches_pytorch(equation, dtype):
    rng = np.random.default_rng(0)
    model, feeds = op_model("Einsum", normal(rng, EINSUMS[equation], dtype), equation=equation)
    check_against_pytorch(model, feeds, lambda *xs: torch.einsum(equation, *xs), rng)


@pytest.mark.parametrize("equation", EINSUMS)
def test_integer_einsum_matches_numpy(equation):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-9, 9, shape) for shape in EINSUMS[equation]]
    got = run_recurra(*op_model("Einsum", arrays, equation=equation, constant=(1,)))[0]
    np.testing.assert_array_equal(got, np.einsum(equation, *arrays), strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_random_einsums_match_pytorch(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        sizes = dict(zip("abcde", rng.integers(1, 5, 5), strict=True))
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(5))) for _ in range(rng.integers(1, 4))
        ]
        letters = rng.permutation(sorted(set("".join(terms))))
        equation = f"{','.join(terms)}->{''.join(letters[: rng.integers(len(letters) + 1)])}"
        arrays = normal(rng, [[sizes[letter] for letter in term] for term in terms], np.float64)
        model, feeds = op_model("Einsum", arrays, equation=equation)
        check_against_pytorch(
            model, feeds, lambda *xs, e=equation: torch.einsum(e, *xs), rng, label=equation
        )


REFUSALS = [
    ("MatMul", [(2, 3), (4, 5)], {}, "3 columns and the second 4 rows"),
    ("MatMul", [(), (4, 5)], {}, "Use Mul"),
    ("MatMul", [(2, 1, 3), (3, 3, 1)], {}, "do not broadcast"),
    ("Gemm", [(2, 2, 3), (3, 5)], {}, "takes matrices"),
    ("Gemm", [(2, 3), (3, 5), (4,)], {}, "does not broadcast"),
    ("Einsum", [(2, 3)], {"equation": "ijk"}, "does not fit input 0"),
    ("Einsum", [(2,)], {"equation": "i...jk"}, "does not fit input 0"),
    ("Einsum", [(2, 3)], {"equation": "ij,jk"}, "2 terms for 1 inputs"),
    ("Einsum", [(2, 3)], {"equation": "ii"}, "different sizes"),
    ("Einsum", [(2, 3), (4,)], {"equation": "ij,j"}, "different sizes"),
    ("Einsum", [(2, 3)], {"equation": "ij->k"}, "no input has"),
    ("Einsum", [(2, 3)], {"equation": "ij->ii"}, "repeats a letter"),
    ("Einsum", [(2, 3)], {"equation": "...i..."}, "at most one ellipsis"),
    ("Einsum", [(2, 3)], {"equation": "i\x1b"}, "not letters"),
]


@pytest.mark.parametrize(("op_type", "shapes", "attributes", "text"), REFUSALS)
def test_bad_products_are_refused(op_type, shapes, attributes, text):
    with pytest.raises(recurra.Error, match=text):
        run_recurra(*op_model(op_type, [np.ones(s, np.float32) for s in shapes], **attributes))


def test_mixed_types_are_refused():
    with pytest.raises(recurra.Error, match="float32 and float64"):
        run_recurra(*op_model("MatMul", [np.ones((2, 2), np.float32), np.ones((2, 2))]))
