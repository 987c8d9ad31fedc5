"""Seeded random programs over any rank, each with its value in PyTorch's float64.

    python tests/python/any_rank_programs.py COUNT [TARGET [FIRST_SEED]]

checks that many, with build/python on PYTHONPATH, and prints each program that disagrees.
"""

import math
import random
import sys
from dataclasses import dataclass

import logosc
import numpy as np
import torch

LENGTHS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 65, 130]
MOST_ITEMS = 20_000
MOST_ITEMS_ON_SPYRE = 200  # Its interpreter takes milliseconds for each tile.
LETTERS = "ijklmnpq"
TOLERANCE = 1e-4


@dataclass
class Value:
    """`axes` holds a number, or the name of a run-time size."""

    name: str
    axes: list
    data: torch.Tensor
    has_lost_axes: bool = False

    @property
    def rank(self):
        return len(self.axes)

    def is_fixed(self, axis):
        return isinstance(self.axes[axis], int)

    def at(self, indices):
        return f"{self.name}[{', '.join(indices)}]"


def by(axes):
    return " by ".join(map(str, axes))


class Program:
    """Each step takes a value and gives another, or None if it does not apply to that one."""

    def __init__(self, seed, limit=MOST_ITEMS):
        self.limit = limit
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.lines, self.inputs, self.sizes = ["## Main"], {}, {}
        for name in "ST"[: self.random.choice([0, 0, 1, 2])]:
            most = self.random.choice([2, 5, 19, 40])
            self.sizes[name] = (most, self.random.randint(1, most))
        self.declared, self.input_axes = set(), {}
        self.values = [self.input(self.shape(self.random.choice([1, 2, 2, 3, 3, 4, 5])))]
        self.outputs = []
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.random.randint(1, 6)):
            self.take_a_step(steps)
        self.outputs.append(self.values[-1])
        self.text = "\n".join([*self.lines, *(f"Output {v.name}." for v in self.outputs), ""])

    def take_a_step(self, steps):
        x = self.values[-1]
        if len(self.values) > 1 and self.random.random() < 0.15:
            self.outputs.append(x)
            x = self.random.choice(self.values)
        while not (result := self.random.choice(steps if x.rank else [self.step_map])(x)):
            pass
        self.values.append(result)

    def most_items(self, axes):
        return math.prod(self.sizes[a][0] if a in self.sizes else a for a in axes)

    def shape(self, rank, beside=()):
        while True:
            choices = LENGTHS + 3 * list(self.sizes)
            axes = [self.random.choice(choices) for _ in range(rank)]
            if self.most_items([*axes, *beside]) <= max(self.limit, self.most_items(beside)):
                return axes

    def input(self, axes, scale=1.0, most=None):
        for size in sorted(self.sizes.keys() & set(axes) - self.declared):
            self.lines.append(f"Let {size} be a size up to {self.sizes[size][0]}.")
            self.declared.add(size)
        name = f"In{len(self.inputs)}"
        shape = [self.sizes[a][1] if a in self.sizes else a for a in axes]
        kind = "Int" if most else "Real"
        self.lines.append(
            f"Let {name} be "
            + (f"a {by(axes)} input tensor of {kind}." if axes else "a Real input.")
        )
        self.input_axes[name] = list(axes)
        if most:
            self.inputs[name] = torch.tensor(self.numbers.integers(1, most + 1, shape))
            return Value(name, axes, self.inputs[name])
        drawn = np.asarray(scale * self.numbers.standard_normal(shape), np.float32)
        self.inputs[name] = torch.tensor(drawn, dtype=torch.float64, requires_grad=True)
        return Value(name, axes, self.inputs[name])

    def weights(self, axes, summed):
        return self.input(axes, scale=self.most_items(summed) ** -0.5)

    def let(self, words, axes, data, at=(), has_lost_axes=False):
        name = f"V{len(self.lines)}"
        self.lines.append(f"Let {name}{' at ' if at else ''}{', '.join(at)} be {words}.")
        return Value(name, list(axes), data, has_lost_axes)

    def step_map(self, x):
        words, function = self.random.choice(
            [
                ("tanh of {}", torch.tanh),
                ("relu of {}", torch.relu),
                ("(abs of {}) - 0.5", lambda a: abs(a) - 0.5),
                ("{} * 0.5 + 1", lambda a: a * 0.5 + 1),
            ]
        )
        return self.let(words.format(x.name), x.axes, function(x.data), (), x.has_lost_axes)

    def step_combine(self, x):
        other = self.random.choice([v for v in self.values if v.axes == x.axes])
        axes = list(x.axes)
        if self.random.random() < 0.7:
            own = [1 if self.random.random() < 0.3 else a for a in x.axes]
            own = own[self.random.choice([0, self.random.randint(0, x.rank)]) :]
            if 1 in x.axes[-1:] and own and not x.has_lost_axes:
                own[-1] = axes[-1] = self.shape(1, x.axes)[0]
            other = self.input(own)
        a, b = self.random.sample([x, other], 2)
        words, data = self.random.choice(
            [
                ("{} + {}", a.data + b.data),
                ("{} - {}", a.data - b.data),
                ("tanh({}) * {}", a.data.tanh() * b.data),
                ("max({}, {})", torch.maximum(a.data, b.data)),
            ]
        )
        return self.let(words.format(a.name, b.name), axes, data, (), x.has_lost_axes)

    def step_reorder(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        axes, data = [x.axes[a] for a in order], x.data.permute(order)
        if self.random.random() < 0.5:
            return self.let(x.at(LETTERS[: x.rank]), axes, data, [LETTERS[a] for a in order])
        numbers = ", ".join(str(a + 1) for a in order)
        return self.let(f"{x.name} with its axes in the order {numbers}", axes, data)

    def step_reshape(self, x):
        first = self.random.randrange(x.rank)
        last = self.random.randint(first + 1, x.rank)
        if not all(map(x.is_fixed, range(first, last))) or x.rank > 5:
            return None
        items = math.prod(x.axes[first:last])
        part = self.random.choice([n for n in range(1, 34) if items % n == 0])
        middle = self.random.choice([[items], [part, items // part]])
        axes = [*x.axes[:first], *middle, *x.axes[last:]]
        data = x.data.reshape(*x.data.shape[:first], *middle, *x.data.shape[last:])
        return self.let(f"{x.name} reshaped to {by(axes)}", axes, data)

    def step_columns(self, x):
        if not x.is_fixed(-1):
            return None
        first = self.random.randint(1, x.axes[-1])
        last = self.random.randint(first, x.axes[-1])
        axes = [*x.axes[:-1], last - first + 1]
        words = f"columns {first} through {last} of {x.name}"
        return self.let(words, axes, x.data[..., first - 1 : last])

    def step_reduce(self, x):
        over = sorted(self.random.sample(range(x.rank), self.random.randint(1, x.rank)))
        word, function = self.random.choice(
            [("sum", "sum"), ("mean", "mean"), ("largest", "amax"), ("smallest", "amin")]
        )
        count = self.most_items(x.axes[a] for a in over)
        scale = round(1 / count, 7) if word == "sum" else 1.0
        left = [a for a in range(x.rank) if a not in over]
        kept = getattr(x.data, function)(over, keepdim=True) * scale
        data = kept.squeeze(over)
        if word != "mean" and self.random.random() < 0.4:
            indices = ", ".join(LETTERS[a] for a in over)
            words = f"(the {word} over {indices} of {x.at(LETTERS[: x.rank])}) * {scale}"
            return self.let(words, [x.axes[a] for a in left], data, [LETTERS[a] for a in left])
        words = f"the {word} of {x.name} over axes {', '.join(str(a + 1) for a in over)}"
        if self.random.random() < 0.5:
            axes = [1 if a in over else x.axes[a] for a in range(x.rank)]
            return self.let(f"({words} keeping its axes) * {scale}", axes, kept)
        return self.let(f"({words}) * {scale}", [x.axes[a] for a in left], data, (), True)

    def step_centre(self, x):
        axis = self.random.randrange(x.rank)
        words = f"{x.name} - the mean of {x.name} along axis {axis + 1} keeping its axes"
        return self.let(words, x.axes, x.data - x.data.mean(axis, keepdim=True))

    def step_matmul(self, x):
        batch = [self.random.choice([a, a, 1]) for a in x.axes[:-2]] * self.random.randint(0, 1)
        (width,) = self.shape(1, x.axes[:-1])
        if self.most_items([*batch, width, x.axes[-1]]) > self.limit:
            return None
        axes = [*x.axes[:-1], width]
        if self.random.random() < 0.5:
            w = self.weights([*batch, x.axes[-1], width], x.axes[-1:])
            return self.let(f"{x.name} matmul {w.name}", axes, x.data @ w.data)
        w = self.weights([*batch, width, x.axes[-1]], x.axes[-1:])
        return self.let(f"{x.name} projected by {w.name}", axes, x.data @ w.data.swapaxes(-1, -2))

    def step_contract(self, x):
        lengths = dict(zip(LETTERS, x.axes, strict=False))
        ours = list(lengths)
        shared = self.random.sample(ours, self.random.randint(1, x.rank))
        summed = shared[: self.random.randint(1, len(shared))]
        lengths["z"] = self.shape(1, x.axes)[0]
        theirs = self.random.sample([*shared, "z"], len(shared) + 1)
        kept = [a for a in lengths if a not in summed]
        self.random.shuffle(kept)
        w = self.weights([lengths[a] for a in theirs], [lengths[a] for a in summed])
        words, data = self.random.choice([("{}", x.data), ("abs({})", abs(x.data))])
        term = f"{words.format(x.at(ours))} * {w.at(theirs)}"
        data = torch.einsum(f"{''.join(ours)},{''.join(theirs)}->{''.join(kept)}", data, w.data)
        words = f"the sum over {', '.join(summed)} of {term}"
        return self.let(words, [lengths[a] for a in kept], data, kept)

    def step_window(self, x):
        """A convolution or a pooling along some fixed axes: strided, dilated, perhaps padded."""
        sliding = [a for a in range(x.rank) if x.is_fixed(a) and self.random.random() < 0.6][:3]
        if not sliding:
            return None
        padding = self.random.choice([0, 0, 1, 2])
        places, axes, data = list(LETTERS[: x.rank]), list(x.axes), x.data
        indices, taps = list(places), {}
        for axis, tap in zip(sliding, "uvw", strict=False):
            stride, dilation = self.random.randint(1, 3), self.random.randint(1, 2)
            length = x.axes[axis] + 2 * padding
            taps[tap] = self.random.randint(1, min(4, (length - 1) // dilation + 1))
            axes[axis] = (length - dilation * (taps[tap] - 1) - 1) // stride + 1
            shift = stride + dilation + padding - 1
            indices[axis] = f"{stride} * {places[axis]} + {dilation} * {tap} - {shift}"
            places[axis] += f" from 1 to {axes[axis]}" * bool(padding)
            data = torch.constant_pad_nd(data, [0, 0] * (data.ndim - 1 - axis) + [padding] * 2)
            starts = stride * torch.arange(axes[axis])
            data = torch.stack(
                [data.index_select(axis, starts + dilation * t) for t in range(taps[tap])], -1
            )
        item = (f"({x.name} padded with 0)" if padding else x.name) + f"[{', '.join(indices)}]"
        others = [a for a in range(x.rank) if a not in sliding]
        if not others or self.random.random() < 0.4:
            ranges = ", ".join(f"{tap} from 1 to {count}" for tap, count in taps.items())
            pooled = data.flatten(x.rank).max(-1).values
            return self.let(f"the largest over {ranges} of {item}", axes, pooled, places)
        channel = self.random.choice(others)
        (outputs,) = self.shape(1, axes)
        w = self.weights([outputs, axes[channel], *taps.values()], [axes[channel], *taps.values()])
        ours, summed = LETTERS[: x.rank], [LETTERS[channel], *taps]
        kept = ours.replace(ours[channel], "z")
        data = torch.einsum(f"{ours}{''.join(taps)},z{''.join(summed)}->{kept}", data, w.data)
        places[channel], axes[channel] = "z", outputs
        words = f"the sum over {', '.join(summed)} of {item} * {w.at(['z', *summed])}"
        return self.let(words, axes, data, places)

    def step_scan(self, x):
        axis = self.random.randrange(x.rank)
        if self.random.random() < 0.5:
            words = f"the running maxima of {x.name} along axis {axis + 1}"
            return self.let(words, x.axes, x.data.cummax(axis).values)
        scale = round(1 / self.most_items([x.axes[axis]]), 7)
        words = f"(the running sums of {x.name} along axis {axis + 1}) * {scale}"
        return self.let(words, x.axes, x.data.cumsum(axis) * scale)

    def step_rows(self, x):
        name, data = x.name, x.data
        centred = data - data.mean(-1, keepdim=True)
        choices = [
            (f"softmax of {name}", data.softmax(-1)),
            (
                f"(exp of tanh({name})) / the row sums of (exp of tanh({name}))",
                data.tanh().softmax(-1),
            ),
            (f"{name} - the row maxima of {name}", data - data.amax(-1, keepdim=True)),
            (
                f"layernorm of {name} with epsilon 0.5",
                centred / torch.sqrt((centred**2).mean(-1, keepdim=True) + 0.5),
            ),
        ]
        if x.is_fixed(-1):
            # A single column would be sorted as one vector.
            axis = " along the last axis" if data.shape[1:] == (1,) else ""
            choices.append((f"{name} sorted{axis}", data.sort(stable=True).values))
        words, data = self.random.choice(choices)
        return self.let(words, x.axes, data)

    def step_table(self, x):
        if x.rank != 2 or not x.is_fixed(0) or not x.is_fixed(1):
            return None
        (count,) = self.shape(1, x.axes[1:])
        ids = self.input([count], most=x.axes[0])
        if self.random.random() < 0.5:
            return self.let(
                f"rows {ids.name} of {x.name}", [count, x.axes[1]], x.data[ids.data - 1]
            )
        rows = self.weights([count, x.axes[1]], [count])
        table = self.let(x.name, x.axes, x.data.index_add(0, ids.data - 1, rows.data))
        self.lines.append(f"Increase rows {ids.name} of {table.name} by {rows.name}.")
        return table

    def step_attend(self, x):
        if x.rank < 2 or not x.is_fixed(-1):
            return None
        axes = [*x.axes[:-2], *self.shape(1, x.axes), x.axes[-1]]
        keys, values = self.weights(axes, axes[-1:]), self.input(axes)
        words = f"(softmax of (({x.name} projected by {keys.name}) * 0.5)) matmul {values.name}"
        weights = (x.data @ keys.data.mT * 0.5).softmax(-1)
        return self.let(words, x.axes, weights @ values.data)


def fault_in(seed, target="cpu"):
    """What is wrong with the program of this seed, or None."""
    program = Program(seed, MOST_ITEMS_ON_SPYRE if target == "spyre" else MOST_ITEMS)
    options = {"threads": 1 + seed % 2} if target == "cpu" else {"simulate": True}
    try:
        compiled = logosc.compile(program.text, target=target, **options)
        sizes = {name: program.sizes[name][1] for name in compiled.numbers}
        inputs = {
            name: x.detach().float() if x.is_floating_point() else x
            for name, x in program.inputs.items()
        }
        results = compiled.results(**inputs, **sizes)
    except (logosc.Error, RuntimeError) as refusal:
        return f"seed {seed}: {refusal}\n{program.text}"
    for value in program.outputs:
        got = results[value.name]
        limit = TOLERANCE * max(1, abs(value.data).max())
        if got.shape != value.data.shape or not (abs(got - value.data) <= limit).all():
            return f"seed {seed}: {value.name} is wrong at sizes {program.sizes}\n{program.text}"
    return None


def check_many(fault_in, count, target="cpu", first=0, *numbers):
    """Prints the fault of each seed that has one, and says whether any did."""
    faults = 0
    for seed in range(int(first), int(first) + int(count)):
        if fault := fault_in(seed, target, *map(int, numbers)):
            print(fault, flush=True)
            faults += 1
    print(f"{faults} of {count} programs disagree on {target}")
    return faults != 0


if __name__ == "__main__":
    raise SystemExit(check_many(fault_in, *sys.argv[1:]))
