"""The gradients of the programs of any_rank_programs.py, against PyTorch's autograd.

    python tests/python/random_gradients.py COUNT [TARGET [FIRST_SEED [ORDER]]]

checks that many, with build/python on PYTHONPATH, and prints each program that disagrees. An ORDER
of 2 checks second derivatives too.
"""

import sys

import logosc
from any_rank_programs import MOST_ITEMS, MOST_ITEMS_ON_SPYRE, Program, check_many
from gradient_checks import Derivatives


def fault_in(seed, target="cpu", order=1):
    """What is wrong with the gradients of the program of this seed, or None."""
    program = Program(seed, MOST_ITEMS_ON_SPYRE if target == "spyre" else MOST_ITEMS)
    axes = program.input_axes | {value.name: value.axes for value in program.outputs}
    results = {value.name: value.data for value in program.outputs}
    derivatives = Derivatives(program.inputs, results, axes.get, order)
    options = {"threads": 1 + seed % 2} if target == "cpu" else {}
    sizes = {name: size for name, (_, size) in program.sizes.items()}
    try:
        derivatives.check(derivatives.compile(program.lines, target, **options), target, sizes)
    except (logosc.Error, RuntimeError, AssertionError) as fault:
        return f"seed {seed}: {fault} at sizes {sizes}\n{derivatives.text}"
    return None


if __name__ == "__main__":
    raise SystemExit(check_many(fault_in, *sys.argv[1:]))
