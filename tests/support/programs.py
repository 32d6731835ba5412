"""Python as people write it in a model, for Paddle to convert. Each takes rows `x` and a count `n`."""

import paddle


def breaking(x, n):
    for _ in range(n):
        if x.sum() > 40:
            break
        scaled = x * 1.5
        x = scaled + 1
    return x


def returning_early(x, n):
    if x.mean() > 0:
        return x * 2
    if n > 2:
        return x - 1
    return x


def returning_from_a_loop(x, n):
    for _ in range(n):
        x = x + 1
        if x.mean() > 2:
            return x * 10
    return x


def collecting(x, n):
    steps = [x * 1]
    for i in range(n):
        x = x * 1.5 + 1
        if i % 2 == 0:
            steps.append(x)
    if n > 2:
        steps.pop()
    return paddle.stack(steps), paddle.concat(steps, 1), steps[-1]


def starting_from_nothing(x, n):
    steps = []
    for _ in range(n):
        last = x * 2
        x = last + 1
        steps.append(x)
    return paddle.stack(steps), last


def summing_into_a_scalar(x, n):
    total = paddle.ones([1])
    for _ in range(n):
        total = total * 0.5 + x
    return total


def summing_into_a_row(x, n):
    total = paddle.ones([1, 4])
    for _ in range(n):
        total = total * 0.5 + x
    return total


def filling_rows(x, n):
    y = paddle.zeros_like(x)
    for i in range(paddle.shape(x)[0]):
        y[i] = x[i] * 2 + y[i - 1]
    return y, n * 2


def reversing(x, n):
    y = x * 1
    y[:1, ::-1] = x[-1:]
    return y, x[::-1], x[:, ::-2], x[None, ..., 1], n * 2


def padding_to_even(x, n):
    if paddle.shape(x)[0] % 2 > 0:
        x = paddle.concat([x, paddle.zeros([1, 4])])
    return x.reshape([-1, 8]), n * 2


def detecting(x, n):
    found = paddle.nonzero(x[:, 0] > 0.5)
    if paddle.shape(found)[0] == 0:  # noqa: SIM108
        rows = paddle.zeros([1, 4])
    else:
        rows = paddle.gather(x, found[:, 0])
    return rows * 2, n * 2


class Tanh(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return paddle.tanh(x)

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


def with_its_own_gradient(x, n):
    return Tanh.apply(x) + 1, n * 2


IN_BOTH = [
    breaking,
    returning_early,
    collecting,
    starting_from_nothing,
    summing_into_a_scalar,
    summing_into_a_row,
    filling_rows,
    reversing,
    padding_to_even,
    detecting,
    with_its_own_gradient,
]
IN_PADDLE_2 = [*IN_BOTH, returning_from_a_loop]


def save(function, prefix):
    inputs = [paddle.static.InputSpec([-1, 4], "float32", "x"), paddle.static.InputSpec([], "int64", "n")]
    paddle.jit.save(paddle.jit.to_static(function, input_spec=inputs, full_graph=True), str(prefix))
