"""Small programs for every op, each beside its value in PyTorch.

A case is a phrase, or sentences that set Y and perhaps Z. After it come the lengths of the axes
that may be run-time sizes.
"""

import math

import torch
from gradient_checks import normal
from torch.nn import functional as F

SHAPES = {
    "X": (5, 7), "X2": (5, 7), "W": (7, 9), "U": (1, 7), "B": (1, 7), "C": (5, 1), "Line": (7,),
    "T": (3, 5, 7), "T2": (3, 7, 9), "Single": (), "Wide": (5, 12), "Blocks": (12, 6),
    "Block": (6, 4), "Mix": (5, 3), "Gain": (1, 4), "Table": (11, 7), "Square": (7, 7),
    "Cos": (5, 2), "Sin": (5, 2), "Cosines": (11, 2), "Sines": (11, 2), "Stack": (3, 5, 12),
    "Q": (5, 12), "K": (11, 6), "V": (11, 8), "K4": (11, 12), "V4": (11, 16), "Q1": (1, 12),
    "Qs": (3, 5, 12), "Ks": (3, 11, 6), "Vs": (3, 11, 8), "Heads": (1, 4), "Bias": (5, 11),
    "Qss": (2, 3, 5, 12), "Kss": (2, 3, 11, 6), "Vss": (2, 3, 11, 8), "Kept": (11, 4),
    "LongQ": (67, 20), "LongK": (131, 10), "LongV": (131, 18), "PageK": (12, 6), "PageV": (12, 8),
    "Image": (3, 4, 7, 10), "Filters": (6, 4, 3, 2), "Halves": (6, 2, 3, 3), "Back": (4, 2, 3, 3),
    "Signal": (3, 4, 13), "Taps": (6, 4, 5), "Window": (3, 7), "Weights": (3, 7),
    "Memory": (7, 4), "Keys": (5, 4), "Dq": (5, 6), "Dk": (5, 6), "Dv": (5, 8), "Dz": (5, 8),
    "Beta": (5, 4), "Decay": (5, 4), "Past": (8, 3), "Norm": (1, 2),
    "Router": (7, 4), "Gate": (24, 7), "Up": (24, 7), "Down": (28, 6), "DownBias": (4, 7),
}  # fmt: skip
TENSORS = {name: normal(name, *shape) for name, shape in SHAPES.items()}
TENSORS |= {
    "P": TENSORS["X"].abs().float().add(0.25).double(),
    "Ties": normal("Ties", 5, 7).round() + 0.0,
    "Ties2": normal("Ties2", 5, 7).round() + 0.0,
    "Flat": normal("Flat", 3, 4, 7, 10).round() + 0.0,
    "Ids": torch.tensor([[3], [7], [1], [3], [2]]),
    "Vector": torch.tensor([3, 7, 1, 3, 2]),
    "Cube": (normal("Cube", 3, 5, 2).abs() * 9).long() % 4 + 1,
    "Across": torch.tensor([[3, 7, 1, 3, 2]]),
    "Pairs": torch.tensor([[3, 3], [4, 1], [1, 2], [3, 4], [2, 1]]),
    "Starts": torch.tensor([[1], [8], [3], [11], [11]]),
    "Places": torch.tensor([[4], [11], [1], [7], [7]]),
    "Pages": torch.tensor([[2, 1, 3], [3, 1, 2], [1, 1, 1], [2, 2, 3], [3, 2, 1]]),
    "Among": torch.tensor([[2, 1, 3], [9, 1, 2], [4, 4, 11], [2, 7, 3], [3, 2, 1]]),
}


def cases(text):
    """Each is `LOGOS => PyTorch [@@ sizes]`, and may go on over indented lines."""
    found = []
    for line in text.strip().replace("\n    ", " ").splitlines():
        words, rest = line.split(" => ")
        expression, _, sizes = rest.partition(" @@ ")
        sentences = words.replace(". ", ".\n") if words.endswith(".") else f"Let Y be {words}."
        found.append((sentences, expression, tuple(map(int, sizes.split()))))
    return found


def rms(x, epsilon=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def runs(x, count):
    return x.unflatten(-1, (count, -1))


def rope(x, cos, sin, heads):
    half, x = cos.shape[-1], runs(x, heads)
    low, high, cos, sin = x[..., :half], x[..., half : 2 * half], cos[:, None], sin[:, None]
    return torch.cat([low * cos - high * sin, low * sin + high * cos, x[..., 2 * half :]], -1)


def written(table, ids, rows):
    table = list(table)
    for place, row in zip(ids.flatten(), rows, strict=True):
        table[place - 1] = row
    return torch.stack(table)


def attend(queries, keys, values, heads=4, groups=2, at=7, sees=None, score=None, **clauses):
    """`sees` and `score` take h, q and k, which count from 1. `rows` names each query's keys."""
    count = queries.shape[-2]
    rows = clauses.get("rows", torch.arange(1, keys.shape[-2] + 1).expand(count, -1)) - 1
    keys, values = (
        runs(x, groups).repeat_interleave(heads // groups, -2)[..., rows, :, :]
        for x in (keys, values)
    )
    h, k = torch.arange(1, heads + 1)[:, None, None], torch.arange(1, rows.shape[1] + 1)
    q = at if torch.is_tensor(at) else torch.arange(count)[:, None] + at
    scores = torch.einsum("...qhd,...qkhd->...hqk", runs(queries, heads), keys)
    scores = scores * clauses.get("scale", keys.shape[-1] ** -0.5)
    scores = score(scores, h, q, k) if score else scores
    seen = sees(h, q, k) if sees else k <= q
    weights = scores.exp() * seen if clauses.get("softmax", True) else scores * seen
    total = weights.sum(-1, keepdim=True)
    if "sinks" in clauses:
        total = total + clauses["sinks"].exp().view(-1, 1, 1)
    if clauses.get("softmax", True):
        weights = weights / total.where(total != 0, 1)
    result = torch.einsum("...hqk,...qkhd->...qhd", weights, values).flatten(-2)
    return (result, total[..., 0].log().mT) if clauses.get("log") else result


def everything(h, q, k):
    return k > 0


def loop(count, state, becomes, giving):
    rows = []
    for t in range(count):
        state = becomes(state, t)
        rows.append(giving(state, t))
    return torch.stack(rows), state


def gated_delta(q, k, v, gate, beta, decay, state, norm, groups):
    q, k, v = runs(q, 2)[:, groups], runs(k, 2)[:, groups], runs(v, 4)

    def becomes(m, t):
        m = m * decay[t, :, None, None]
        correction = beta[t, :, None, None] * (v[t, :, :, None] - m @ k[t, :, :, None])
        return m + correction * k[t, :, None]

    out, state = loop(len(q), state.view(4, 2, 3), becomes, lambda m, t: m @ q[t, :, :, None])
    return (rms(out[..., 0] / math.sqrt(3), 0.1) * norm).flatten(1) * gate, state.flatten(0, 1)


def moe(x, shares, gate, up, down, bias=0, renormalize=True):
    weights, chosen = shares.topk(2)
    weights = weights / weights.sum(1, keepdim=True) if renormalize else weights
    inner = runs(F.silu(x @ gate.T) * (x @ up.T), 4)
    each = torch.einsum("tef,edf->ted", inner, down.view(4, 7, 6)) + bias
    return (each[torch.arange(len(x))[:, None], chosen] * weights[..., None]).sum(1)


POINTWISE = cases("""
X + U - C * X2 / P => X + U - C * X2 / P @@ 5 7
(T - X) * Line / (Single * Single + 1) => (T - X) * Line / (Single * Single + 1) @@ 3 5 7
C + U => C + U @@ 5 7
-X + 0 * X2 => -X + 0 * X2
sigmoid(X) + silu(X2) + gelu(Ties) + softplus(U) + erf(B) + tanh(C) => X.sigmoid() + F.silu(X2)
    + F.gelu(Ties, approximate="tanh") + F.softplus(U) + B.erf() + C.tanh() @@ 5
exp(X) + expm1(X2) + sin(U) + cos(C) => X.exp() + X2.expm1() + U.sin() + C.cos()
ln(P) + log1p(P) * sqrt(P) => P.log() + P.log1p() * P.sqrt()
P ** X + X2 ** 2 + X2 ** 3 + 2 ** U + P ** -1.5 => P**X + X2**2 + X2**3 + 2**U + P**-1.5
Ties ** 2 + Ties ** 1 + Ties ** 0 + Ties ** 3.0 => Ties**2 + Ties**1 + Ties**0 + Ties**3
(X capped at 1.5) + (X2 scaled by Single) => 1.5 * (X / 1.5).tanh() + X2 * Single
swiglu of X and X2 => F.silu(X) * X2
decay of X with bias U rate B => (B * F.softplus(X + U)).exp()
X * Ids => X * Ids
X * X where X2 > 0 otherwise U => torch.where(X2 > 0, X * X, U) @@ 5 7
X * (floor(X2) + ceil(X2) + round(X2) + (X2 > 0))
    => X * (X2.floor() + X2.ceil() + X2.round() + (X2 > 0))
X // 0.5 + (the remainder of X2 divided by P) => (2 * X).floor() + X2.remainder(P)
X * (X held fixed) => X * X.detach() @@ 5
X * ((the sum of X over axis 2) held fixed) => X * X.sum(1, True).detach()
(X rounded to bf16) * X2 => (X + (X.bfloat16() - X).detach()) * X2
X + (the rounding error of adding X and X2) => X + 0 * X2
""")

TIES = cases("""
relu(Ties) + abs(Ties2) => Ties.relu() + Ties2.abs()
the larger of Ties and Ties2 => torch.maximum(Ties, Ties2)
the smaller of Ties and Ties2 => torch.minimum(Ties, Ties2)
the larger of Ties and Ties => torch.maximum(Ties, Ties)
Ties clamped between -1 and 1 => Ties.clamp(-1, 1)
the largest of Ties => Ties.amax() @@ 5 7
the smallest of Ties over axis 1 => Ties.amin(0) @@ 5 7
the row maxima of Ties => Ties.amax(1, True) @@ 5 7
Let Y at i be the largest over j of Ties[i, j] * Ties2[i, j]. => (Ties * Ties2).amax(1) @@ 5 7
the running maxima of Ties along axis 2 => Ties.cummax(1)[0] @@ 5 7
the running maxima of Ties along axis 1 => Ties.cummax(0)[0] @@ 5 7
max pool of Flat with kernel size 3, stride 2 and padding 1 => F.max_pool2d(Flat, 3, 2, 1) @@ 3
Ties sorted => Ties.sort(stable=True)[0] @@ 5
""")

GENERAL = cases("""
transpose of X => X.T @@ 5 7
T with its axes in the order 3, 1, 2 => T.permute(2, 0, 1) @@ 3 5 7
exp(T) reshaped to 21 by 5 => T.exp().reshape(21, 5)
columns 2 through 5 of T => T[..., 1:5] @@ 3 5
the 2 after the first 1 of every 4 of Wide => runs(Wide, 3)[..., 1:3].flatten(1) @@ 5
the first 1 of every 2 of Stack => Stack[..., ::2] @@ 3 5
T[2, 2:4, :] => T[1, 1:4]
X * X[2, 3] => X * X[1, 2]
(rows 2 through 4 of X) * (the last row of X) => X[1:4] * X[4]
X joined with Wide => torch.cat([X, Wide], 1) @@ 5
Wide joined with Mix across 3 heads => torch.cat([runs(Wide, 3), runs(Mix, 3)], 2).flatten(1) @@ 5
the sum of T => T.sum() @@ 3 5 7
the mean of (T * T) over axes 1 and 3 => (T * T).mean((0, 2)) @@ 3 5 7
T * (the mean of T over axis 2 keeping its axes) => T * T.mean(1, True) @@ 3 5 7
the running sums of (T * T) along axis 2 => (T * T).cumsum(1) @@ 3 5 7
the running sums of X along axis 2 => X.cumsum(1) @@ 5 7
rows Ids of Table => Table[Ids[:, 0] - 1] @@ 5
rows Pairs of Table => Table[Pairs.flatten() - 1]
rows Pairs of Table side by side => Table[Pairs - 1].flatten(1) @@ 5
rows Ids of Table + X * (rows Ids of Table) => Table[Ids[:, 0] - 1] * (1 + X) @@ 5
the items of X in columns Ids => X.gather(1, Ids - 1) @@ 5
the items of X in columns Pairs => X.gather(1, Pairs - 1) @@ 5
the items of X in columns (the top 3 columns of X) => X.topk(3)[0] @@ 5
T sorted in descending order => T.sort(descending=True)[0] @@ 3 5
Let Y be Table * Table. Set rows from 3 of Y to X. => torch.cat([Table[:2] ** 2, X, Table[7:] ** 2])
    @@ 5
Let Y be Table * Table. Set rows from 20 of the ring Y to X.
    => torch.cat([X[3:], Table[2:8] ** 2, X[:3]]) @@ 5
Let Y be X * X. Set row 2 of Y to U * (row 2 of Y).
    => torch.cat([X[:1] ** 2, U * X[1] ** 2, X[2:] ** 2])
Let Y be Table * 2. Set rows Ids of Y to X * X. => written(Table * 2, Ids, X * X) @@ 5
Let Y be Table * 2. Increase rows Ids of Y by X * X.
    => (Table * 2).index_add(0, Ids[:, 0] - 1, X * X) @@ 5
Let Y be X * X. Set Y[2, 3] to X2[1, 1].
    => (X * X).index_put((torch.tensor(1), torch.tensor(2)), X2[0, 0])
Let Y at i be Square[i, i] * Square[8 - i, i]. => Square.diag() * Square.flip(0).diag()
Let Y at i, j be the sum over k from 1 to j of X[i, k] * X2[i, j]. => X.cumsum(1) * X2 @@ 5 7
Let Y at i, j be (X padded with 2)[i + 1, j] * X[i, j]. => F.pad(X[1:], (0, 0, 0, 1), value=2) * X
    @@ 5 7
Let Y at i, j from 1 to 9 be X[i, (j * j) mod 7 + 1] ** 2.
    => X[:, torch.arange(1, 10) ** 2 % 7] ** 2 @@ 5
Let Y at i, j from 1 to 14 be X[i, (j + 1) // 2]. => X.repeat_interleave(2, 1) @@ 5
Let Y at i, j be Table[Ids[i, 1] clamped between 1 and 11, j] * X[i, j]. => Table[Ids[:, 0] - 1] * X
    @@ 5
Let Y at i be the largest over j of (the sum over k of X[i, k] * W[k, j]). => (X @ W).amax(1)
    @@ 5 7 9
Let Y at i, j be the largest over m from 1 to i of (the sum over k from 1 to j of
    X[i, k] * X2[m, k]). => torch.stack([(X[i] * X2[: i + 1]).cumsum(1).amax(0) for i in range(5)])
    @@ 5
Let Y at i be the smallest over j from 0 to 8 of tanh(the sum over k of X[i, k] * W[k, j + 1] / 4).
    => (X @ W / 4).tanh().amin(1) @@ 5
the row maxima of (the mean of (T * T) over axis 2) => (T * T).mean(1).amax(1, True) @@ 3 5 7
Let Y at i be ln(the sum over j of exp(X[i, j] * (the sum over k of W[j, k]))).
    => (X * W.sum(1)).logsumexp(1) @@ 5 7 9
""")

LAYERS = cases("""
X matmul W => X @ W @@ 5 7 9
X projected by Table => X @ Table.T @@ 5 11
X projected by X => X @ X.T @@ 5 7
tanh(T matmul W) => (T @ W).tanh() @@ 3 5
T matmul T2 => T @ T2 @@ 3 5 7 9
X matmul T2 => X @ T2 @@ 3 5
(X matmul Line) * (Line matmul Line) => (X @ Line) * (Line @ Line) @@ 5 7
U matmul W => U @ W
Wide matmul Blocks across 3 heads
    => torch.einsum("thk,hkn->thn", runs(Wide, 3), Blocks.view(3, 4, 6)).flatten(1) @@ 5
Wide projected by Blocks across 2 heads
    => torch.einsum("thk,hnk->thn", runs(Wide, 2), Blocks.view(2, 6, 6)).flatten(1) @@ 5
Stack projected by Block in each of 3 heads => (runs(Stack, 3) @ Block.T).flatten(2) @@ 3 5
the heads of Wide weighted by Mix => (runs(Wide, 3) * Mix[..., None]).sum(1) @@ 5
rmsnorm of X plus X2 with weight U => rms(X + X2) * U @@ 5
rmsnorm of T with weight U => rms(T) * U @@ 3 5
rmsnorm of X per row => rms(X) @@ 5 7
rmsnorm of Wide with weight Gain across 3 heads per row
    => (rms(runs(Wide, 3)) * Gain).flatten(1) @@ 5
l2norm of Wide across 2 heads per row with epsilon 0 => F.normalize(runs(Wide, 2), dim=2).flatten(1)
    @@ 5
l2norm of X across 1 heads as a whole with epsilon 0 => X / X.norm()
layernorm of T with weight U and bias B => F.layer_norm(T, [7], U[0], B[0], 1e-6) @@ 3 5
layernorm of X => F.layer_norm(X, [7], eps=1e-6) @@ 5 7
softmax of T => T.softmax(2) @@ 3 5 7
log softmax of X => X.log_softmax(1) @@ 5 7
the cross entropy between X matmul W and Ids => F.cross_entropy(X @ W, Ids[:, 0] - 1) @@ 5
rope of Wide with cos Cos and sin Sin => rope(Wide, Cos, Sin, 3).flatten(1) @@ 5
rope of Wide with cos Cosines and sin Sines from position 4 across 2 heads
    => rope(Wide, Cosines[3:8], Sines[3:8], 2).flatten(1) @@ 5
rope of Stack with cos Cosines and sin Sines from position 2
    => rope(Stack, Cosines[1:6], Sines[1:6], 3).flatten(2) @@ 3 5
rope of Wide with cos (row 1 of Cos) and sin (row 1 of Sin)
    => rope(Wide, Cos[:1], Sin[:1], 3).flatten(1)
the hadamard transform of (Wide * Wide) in runs of 2
    => (runs(Wide * Wide, 6) @ torch.tensor([[1, 1], [1, -1]]).double()).flatten(1) / 2**0.5 @@ 5
X projected by the experts Pairs of the 4 in Gate
    => torch.einsum("td,tefd->tef", X, Gate.view(4, 6, 7)[Pairs - 1]).flatten(1) @@ 5
Wide projected by the experts Pairs of the 4 in Down
    => torch.einsum("tef,tedf->ted", runs(Wide, 2), Down.view(4, 7, 6)[Pairs - 1]).flatten(1) @@ 5
X projected by the experts Ids of the 7 in Square => (X * Square[Ids[:, 0] - 1]).sum(1, True) @@ 5
moe of X with router Router gate Gate up Up down Down choosing 2 of 4
    => moe(X, (X @ Router).softmax(1), Gate, Up, Down) @@ 5
moe of X with router Router gate Gate up Up down Down plus DownBias choosing 2 of 4 by sigmoid
    without renormalizing => moe(X, (X @ Router).sigmoid(), Gate, Up, Down, DownBias, False) @@ 5
""")

WINDOWS = cases("""
conv2d of Image with Filters => F.conv2d(Image, Filters)
conv2d of Image with Filters, stride 2 and padding 1 => F.conv2d(Image, Filters, None, 2, 1)
conv2d of Image with Filters, stride 3, padding 2 and dilation 2
    => F.conv2d(Image, Filters, None, 3, 2, 2)
the convolution of Image with Halves in 2 groups => F.conv2d(Image, Halves, groups=2)
the transposed convolution of Image with Back with stride 2, padding 1 and output padding 1
    => F.conv_transpose2d(Image, Back, None, 2, 1, 1)
Signal convolved with Taps with dilation 2 and same padding
    => F.conv1d(Signal, Taps, dilation=2, padding="same") @@ 3
conv1d of Signal with Taps and stride 5 => F.conv1d(Signal, Taps, stride=5) @@ 3
max pool of (Image * Image) with kernel size 2 => F.max_pool2d(Image * Image, 2)
average pool of Image with kernel size 3, stride 2 and padding 1 => F.avg_pool2d(Image, 3, 2, 1)
""")

OVER = "of Q over K and V with 4 heads 2 groups"
CAUSAL = f"causal attention {OVER} from 7"
OWN = "for head h query q key k"
ATTENTION = cases(f"""
{CAUSAL} => attend(Q, K, V) @@ 5
causal attention of Q over K4 and V4 with 4 heads 4 groups from 2 => attend(Q, K4, V4, 4, 4, 2) @@ 5
causal attention of Q over Q and Q with 2 heads 2 groups from 1 => attend(Q, Q, Q, 2, 2, 1) @@ 5
causal attention of LongQ over LongK and LongV with 4 heads 2 groups from 60
    => attend(LongQ, LongK, LongV, at=60) @@ 67
causal attention of LongQ over LongK and LongV with 2 heads 1 group from 65 within a window of 19
    => attend(LongQ, LongK, LongV, 2, 1, 65, lambda h, q, k: (k <= q) & (q - k < 19)) @@ 67
full attention {OVER} => attend(Q, K, V, sees=everything) @@ 5 11
attention of Q1 over K and V with 4 heads 2 groups => attend(Q1, K, V, at=11) @@ 11
attention of Q1 over K and V with 4 heads 2 groups up to 6 => attend(Q1, K, V, at=6)
causal attention of Qs over Ks and Vs with 4 heads 2 groups from 7 => attend(Qs, Ks, Vs) @@ 3 5
full attention of Qss over Kss and Vss with 4 heads 2 groups
    => attend(Qss, Kss, Vss, sees=everything) @@ 2 3 5 11
{CAUSAL} within a window of 3 => attend(Q, K, V, sees=lambda h, q, k: (k <= q) & (q - k < 3)) @@ 5
{CAUSAL} within chunks of 4
    => attend(Q, K, V, sees=lambda h, q, k: (k <= q) & ((k - 1) // 4 == (q - 1) // 4)) @@ 5
{CAUSAL} with a bidirectional prefix of 9 => attend(Q, K, V, sees=lambda h, q, k: k <= q.clamp(9))
    @@ 5
{CAUSAL} scaled by 0.75 capped at 2
    => attend(Q, K, V, scale=0.75, score=lambda s, h, q, k: 2 * (s / 2).tanh()) @@ 5
{CAUSAL} with sinks Heads => attend(Q, K, V, sinks=Heads) @@ 5
causal attention of Qs over Ks and Vs with 4 heads 2 groups from 7 with sinks Heads
    => attend(Qs, Ks, Vs, sinks=Heads) @@ 3 5
{CAUSAL} with linear biases Heads
    => attend(Q, K, V, score=lambda s, h, q, k: s - Heads[0, h - 1] * (q - k)) @@ 5
{CAUSAL} with rows starting at Starts
    => attend(Q, K, V, sees=lambda h, q, k: (k <= q) & (k >= Starts)) @@ 5
causal attention {OVER} at positions Places => attend(Q, K, V, at=Places) @@ 5
causal attention {OVER} at positions Places within a window of 3 with linear biases Heads
    => attend(Q, K, V, at=Places, sees=lambda h, q, k: (k <= q) & (q - k < 3),
    score=lambda s, h, q, k: s - Heads[0, h - 1] * (q - k)) @@ 5
causal attention of Q over PageK and PageV with 4 heads 2 groups at positions Places
    through the pages Pages of 4 rows with sinks Heads => attend(Q, PageK, PageV, at=Places,
    sinks=Heads, rows=(Pages[..., None] * 4 + torch.arange(-3, 1)).flatten(1)) @@ 5
causal attention of Q over PageK and PageV with 4 heads 2 groups from 6
    through the pages (the tensor [3, 1, 2] of Int) of 4 rows => attend(Q, PageK, PageV, at=6,
    rows=torch.arange(1, 13).roll(4).expand(5, -1)) @@ 5
causal attention {OVER} from 2 among the rows Among => attend(Q, K, V, at=2, rows=Among) @@ 5
{CAUSAL} {OWN} scoring s as s * tanh(s) + h / 4 seeing (q + k + h) mod 3 is not 0
    => attend(Q, K, V, score=lambda s, h, q, k: s * s.tanh() + h / 4,
    sees=lambda h, q, k: (k <= q) & ((q + k + h) % 3 != 0)) @@ 5
{CAUSAL} {OWN} row r scoring s as s * Bias[r, k] + Kept[q, h] - Kept[k, h] => attend(Q, K, V,
    score=lambda s, h, q, k: s * Bias + Kept[q - 1, h - 1] - Kept[k - 1, h - 1])
{CAUSAL} {OWN} row r seeing Bias[r, k] > 0 and h > 1
    => attend(Q, K, V, sees=lambda h, q, k: (k <= q) & (Bias > 0) & (h > 1)) @@ 5
full attention of Qs over Ks and Vs with 4 heads 2 groups {OWN} sequence b seeing k <= 3 * b
    => attend(Qs, Ks, Vs, sees=lambda h, q, k: k <= torch.tensor([3, 6, 9]).view(3, 1, 1, 1))
    @@ 3 5 11
{CAUSAL} without softmax => attend(Q, K, V, softmax=False) @@ 5
{CAUSAL} {OWN} scoring s as sigmoid(s - Heads[1, h]) without softmax => attend(Q, K, V,
    softmax=False, score=lambda s, h, q, k: (s - Heads[0, h - 1]).sigmoid()) @@ 5
Let Z be Beta * 0. Let Y be {CAUSAL} with sinks Heads with its log sum exp in Z.
    => attend(Q, K, V, sinks=Heads, log=True) @@ 5
Let Y be Beta * 0. Let Unread be {CAUSAL} with its log sum exp in Y. => attend(Q, K, V, log=True)[1]
    @@ 5
(softmax of ((Q projected by K4) * 0.5)) matmul V => (Q @ K4.T * 0.5).softmax(1) @ V @@ 5 11
""")

LOOP = (
    "Let Z be Memory * 1. Let Y be the loop over (the row count of X) rows t in which Z at c and n"
)
DELTA = """Let Z be Past * 1. Let Y be gated delta of Dq over Dk and Dv with {} Dz
    beta sigmoid(Beta) decay sigmoid(Decay) state Z norm Norm with 4 heads 2 groups {}
    with epsilon 0.1. => gated_delta(Dq, Dk, Dv, {}(Dz), Beta.sigmoid(), Decay.sigmoid(), Past,
    Norm, {}) @@ 5"""
RECURRENCES = cases(f"""
{LOOP} becomes tanh(Z[c, n] * Keys[t, n] + X[t, c]) giving Z[c, 1] * Z[c, 4] + X2[t, c].
    => loop(5, Memory, lambda z, t: (z * Keys[t] + X[t, :, None]).tanh(),
    lambda z, t: z[:, 0] * z[:, 3] + X2[t]) @@ 5
{LOOP} becomes Z[c, n] + Keys[t, n] / 4 * (X[t, c] - the sum over m of Z[c, m] * Keys[t, m])
    giving the sum over m of Z[c, m] * Beta[t, m]. => loop(5, Memory,
    lambda z, t: z + (X[t] - z @ Keys[t]).outer(Keys[t] / 4), lambda z, t: z @ Beta[t]) @@ 5
{LOOP} becomes X[t, c] where n is 1 otherwise (Z padded with 0)[c, n - 1] * U[1, c]
    giving the largest over m of Z[c, m]. => loop(5, Memory,
    lambda z, t: torch.cat([X[t, :, None], z[:, :3] * U.T], 1), lambda z, t: z.amax(1)) @@ 5
{LOOP} becomes tanh(Z[c, n] + the largest over u from 1 to 2 of the sum over m of
    Z[c, m] * Keys[u + n - 1, m] * X[t, c]) giving Z[c, 2] * X[t, c]. => loop(5, Memory,
    lambda z, t: (z + (z @ Keys.T * X[t, :, None]).unfold(1, 2, 1).amax(2)).tanh(),
    lambda z, t: z[:, 1] * X[t]) @@ 5
Let Z be Window * 1. Let Y be causal conv of X with weight Weights state Z over 3 taps.
    => loop(5, Window, lambda z, t: torch.cat([z[1:], X[t, None]]),
    lambda z, t: (z * Weights).sum(0)) @@ 5
Let Z be Window * 1. Let Y be causal conv of U with weight Weights state Z over 3 taps.
    => loop(1, Window, lambda z, t: torch.cat([z[1:], U]), lambda z, t: (z * Weights).sum(0))
{DELTA.format("gate", "", "F.silu", [0, 1, 0, 1])}
{DELTA.format("sigmoid gate", "of neighbours", "F.sigmoid", [0, 0, 1, 1])}
""")

# Single rows, vectors, Ints among Reals, and ops that meet.
CORNERS = cases(f"""
Line * Single => Line * Single @@ 7
exp(Single) * Single => Single.exp() * Single
softmax of Line => Line.softmax(0) @@ 7
layernorm of Line with weight U and bias B => F.layer_norm(Line, [7], U[0], B[0], 1e-6)
rmsnorm of C with weight (row 1 of C) with epsilon 0.5 => rms(C, 0.5) * C[0] @@ 5
rmsnorm of Pairs with weight Norm => rms(Pairs.double()) * Norm @@ 5
layernorm of X with weight Line => F.layer_norm(X, [7], Line, eps=1e-6) @@ 5
rmsnorm of Wide across 10 heads as a whole => rms(Wide.view(10, 6)).view(5, 12)
Line matmul W => Line @ W @@ 7 9
Line matmul T2 => Line @ T2 @@ 3
Pairs projected by Cosines => Pairs.double() @ Cosines.T @@ 5
C matmul U => C @ U @@ 5 7
(transpose of X) matmul X => X.T @ X @@ 5 7
X matmul (W rounded to f16) => X @ (W + (W.half() - W).detach()) @@ 5
rows Vector of Table => Table[Vector - 1]
rows Across of Table => Table[Across[0] - 1]
rows Cube of Table => Table[Cube - 1] @@ 3
rows (the tensor [4] of Int) of Table => Table[3:4]
rows (the top 1 columns of U) of Table => Table[U.argmax()][None]
rows Ids of (transpose of U) => U.T[Ids[:, 0] - 1] @@ 5
the items of T in columns Cube => T.gather(2, Cube - 1) @@ 3 5
the items of Line in columns Vector => Line[Vector - 1]
Let Y be Table * 2. Set rows Vector of Y to X. => written(Table * 2, Vector, X)
Let Y be Table * 2. Increase rows Across of Y by X. => (Table * 2).index_add(0, Across[0] - 1, X)
Let Y be X * 2. Set rows from 1 of Y to X2 * Y. => X2 * X * 2
Let Y be Table * 2. Set row 3 of Y to Line. => written(Table * 2, torch.tensor(3), Line[None])
Let Z be (transpose of U) * 1. Let Y be the running sums of X carrying Z.
    => (X.cumsum(0) + U, (X.sum(0) + U).T)
Line joined with Line => Line.repeat(2)
X joined with Pairs => torch.cat([X, Pairs], 1) @@ 5
rope of Q1 with cos Cosines and sin Sines from position 11
    => rope(Q1, Cosines[10:], Sines[10:], 3).flatten(1)
rope of (Wide reshaped to 5 by 1 by 12) with cos Cosines and sin Sines from position 3
    => rope(Wide[:, None], Cosines[2:3], Sines[2:3], 3).flatten(2)
the heads of Stack weighted by (columns 1 through 3 of T)
    => (runs(Stack, 3) * T[..., :3, None]).sum(2) @@ 3 5
T projected by the experts Cube of the 4 in Gate
    => torch.einsum("btd,btefd->btef", T, Gate.view(4, 6, 7)[Cube - 1]).flatten(2) @@ 3 5
moe of U with router Router gate Gate up Up down Down choosing 2 of 4 scaled by 2.5
    => 2.5 * moe(U, (U @ Router).softmax(1), Gate, Up, Down)
Let Keys1 be K * 1. Let Values1 be V * 1. Set rows from 7 of Keys1 to Dk.
    Set rows from 7 of Values1 to Dv.
    Let Y be causal attention of Q over Keys1 and Values1 with 4 heads 2 groups from 7.
    => attend(Q, torch.cat([K[:6], Dk]), torch.cat([V[:6], Dv])) @@ 5
attention of Q1 over K and V with 4 heads 2 groups up to 9 within a window of 4 with sinks Heads
    => attend(Q1, K, V, at=9, sinks=Heads, sees=lambda h, q, k: (k <= q) & (q - k < 4))
full attention of Q over Q1 and Gain with 4 heads => attend(Q, Q1, Gain, 4, 4, sees=everything) @@ 5
full attention of C over C and C with 1 head => attend(C, C, C, 1, 1, sees=everything) @@ 5
full attention of (Qs[:, 1:1, :]) over Ks and Vs with 4 heads 2 groups
    => attend(Qs[:, :1], Ks, Vs, sees=everything) @@ 11
{CAUSAL} {OWN} scoring s as s * Single => attend(Q, K, V, score=lambda s, h, q, k: s * Single) @@ 5
{CAUSAL} {OWN} row r scoring s as Bias[r, k]
    => attend(Q, K, V, score=lambda s, h, q, k: 0 * s + Bias)
{CAUSAL} {OWN} row r scoring s as s + (the sum over d of Beta[r, d] * Kept[k, d])
    => attend(Q, K, V, score=lambda s, h, q, k: s + Beta @ Kept.T) @@ 5
{CAUSAL} {OWN} scoring s as (the sum over d from 1 to 2 of tanh(s * d))
    => attend(Q, K, V, score=lambda s, h, q, k: s.tanh() + (2 * s).tanh()) @@ 5
{CAUSAL} {OWN} scoring s as s - ln(q - k + 1)
    => attend(Q, K, V, score=lambda s, h, q, k: s - (q - k + 1.0).clamp(1).double().log()) @@ 5
{CAUSAL} {OWN} scoring s as relu(s) ** 2 without softmax
    => attend(Q, K, V, softmax=False, score=lambda s, h, q, k: s.relu() ** 2) @@ 5
{CAUSAL} {OWN} scoring s as s where k mod 2 is 0 otherwise ln(0)
    => attend(Q, K, V, sees=lambda h, q, k: (k <= q) & (k % 2 == 0)) @@ 5
{CAUSAL} within chunks of 3 capped at 2 with sinks Heads with linear biases Gain
    with a bidirectional prefix of 8 => attend(Q, K, V, sinks=Heads,
    score=lambda s, h, q, k: 2 * (s / 2).tanh() - Gain[0, h - 1] * (q - k).abs(),
    sees=lambda h, q, k: (k <= q.clamp(8)) & (k > (q - 1) // 3 * 3)) @@ 5
sigmoid attention {OVER} from 7
    => attend(Q, K, V, softmax=False, score=lambda s, h, q, k: (s - math.log(11)).sigmoid()) @@ 5
Let Z be Beta * 0. Let Y be causal attention {OVER} from 2 among the rows Among
    with its log sum exp in Z. => attend(Q, K, V, at=2, rows=Among, log=True) @@ 5
""")

CASES = [*POINTWISE, *TIES, *GENERAL, *LAYERS, *WINDOWS, *ATTENTION, *RECURRENCES, *CORNERS]


def evaluate(expression, leaves):
    found = eval(expression, globals() | leaves)
    return dict(zip("YZ", found if isinstance(found, tuple) else [found], strict=False))
