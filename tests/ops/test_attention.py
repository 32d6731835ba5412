"""Ops that Paddle runs only on a GPU, against their formulas."""

import numpy as np
import pytest

import oarlock as ol

random = np.random.default_rng(0)


def run(op_type, output, attrs, **arrays):
    scope = ol.Scope()
    for name, array in arrays.items():
        scope[name] = ol.tensor(array.astype("float32"))
    inputs = {name: [name] for name in arrays}
    ol.create_op(op_type, inputs=inputs, outputs={output: ["result"]}, attrs=attrs).run(scope, "cpu")
    return scope["result"].numpy()


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_shared_heads(causal):
    q, (k, v) = random.normal(size=(2, 3, 4, 8)), random.normal(size=(2, 2, 5, 2, 8))
    mask = np.triu(np.full((3, 5), -np.inf), 3) if causal else random.normal(size=(2, 1, 3, 5))
    weights = np.exp(np.einsum("nqhc,nkhc->nhqk", q, k.repeat(2, 2)) / np.sqrt(8) + mask)
    want = np.einsum("nhqk,nkhc->nqhc", weights / weights.sum(-1, keepdims=True), v.repeat(2, 2))
    got = run(
        "flash_attn", "out", {"causal": causal}, q=q, k=k, v=v, **({} if causal else {"attn_mask": mask})
    )
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_rms_norm():
    x, scale = random.normal(size=(2, 3, 4)), random.normal(size=(3, 4))
    got = run("rms_norm", "y", {"normalized_shape": [3, 4], "epsilon": 0.01}, x=x, scale=scale)
    np.testing.assert_allclose(
        got, x / np.sqrt((x * x).mean((1, 2), keepdims=True) + 0.01) * scale, atol=1e-5
    )
