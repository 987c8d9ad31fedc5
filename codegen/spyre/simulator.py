"""Plays a Spyre card for `logosc --simulate`: holds its memory and interprets printed kernels.

A request on standard input is one line, a JSON array that names a method of `Card` and gives its
arguments, followed by any bytes that the method reads. The reply is the length of a fault's text in
8 bytes, 0 if there was none, then that text or any bytes that the method gives.
"""

import dataclasses
import functools
import json
import linecache
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

# Both are read on import. A tile is too small for BLAS's threads to pay.
os.environ.update(TRITON_INTERPRET="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import numpy as np
from numpy.typing import NDArray

SPAN_BYTES = 256 << 20
NAN_BYTE = 0xFF


@dataclasses.dataclass
class Slab:
    """The memory behind one of a kernel's addresses."""

    data: NDArray[np.uint8]
    dtype: str


@dataclasses.dataclass
class Launch:
    slabs: list[Slab]
    numbers: list[int]
    programs: int
    last_core_first: bool = False


Kernel = Callable[[Launch], None]


def lane_table(lanes: int) -> Slab:
    return Slab(np.arange(lanes, dtype=np.int32).view(np.uint8), "i32")


class TritonInterpreter:
    """Triton's own interpreter, with every access held to the memory that the launch was given."""

    def __init__(self) -> None:
        import triton.language as tl
        from triton.runtime import interpreter

        self.tl, self.interpreter = tl, interpreter
        self.types = {
            "f32": tl.float32,
            "f16": tl.float16,
            "bf16": tl.bfloat16,
            "i32": tl.int32,
            "i64": tl.int64,
        }
        self.launch = Launch([], [], 0)

        builder = interpreter.interpreter_builder
        for name in ("create_masked_load", "create_masked_store"):
            setattr(builder, name, self.checked(getattr(builder, name), name.endswith("store")))
        set_grid_idx = builder.set_grid_idx
        builder.set_grid_idx = lambda x, y, z: set_grid_idx(self.program(x), y, z)

        # For speed alone. The overflow checks end in an assertion that is off, and the interpreter
        # would otherwise search all of triton.language again on each call of a function.
        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
        interpreter.InterpretedFunction.__call__ = self.call_function(interpreter._patch_lang)

    @staticmethod
    def call_function(patch: Callable[[Any], object]) -> Callable[..., Any]:
        patch_once = functools.cache(patch)

        def call(function: Any, *arguments: Any, **keywords: Any) -> Any:
            patch_once(function.fn)
            return function.rewrite()(*arguments, **keywords)

        return call

    def program(self, turn: int) -> int:
        return self.launch.programs - 1 - turn if self.launch.last_core_first else turn

    def checked(self, access: Callable[..., Any], is_store: bool) -> Callable[..., Any]:
        def checked_access(pointers: Any, *arguments: Any, **keywords: Any) -> Any:
            touched = pointers.data[np.asarray(arguments[1 if is_store else 0].data, bool)]
            if touched.size and not self.holds(int(touched.min()), int(touched.max())):
                raise IndexError(f"a {'store' if is_store else 'load'} is outside its buffer")
            return access(pointers, *arguments, **keywords)

        return checked_access

    def holds(self, first: int, last: int) -> bool:
        return any(start <= first and last < end for start, end in self.ranges)

    def load(self, name: str, text: str) -> Kernel:
        # Triton reads a kernel's source back, and looks for it here.
        filename = f"<{name} {len(linecache.cache)}>"
        linecache.cache[filename] = (
            len(text),
            None,
            [f"{x}\n" for x in text.split("\n")],
            filename,
        )
        module: dict[str, Any] = {"__name__": name}
        exec(compile(text, filename, "exec"), module)
        return functools.partial(self.run, module[name])

    def run(self, kernel: Any, launch: Launch) -> None:
        self.launch = launch
        starts = [slab.data.ctypes.data for slab in launch.slabs]
        self.ranges = [
            (start, start + min(slab.data.size, SPAN_BYTES))
            for start, slab in zip(starts, launch.slabs, strict=True)
        ]
        pointers = [
            self.scalar(np.uint64(start), self.tl.pointer_type(self.types[slab.dtype]))
            for start, slab in zip(starts, launch.slabs, strict=True)
        ]
        numbers = [self.scalar(np.int32(number), self.tl.int32) for number in launch.numbers]
        kernel[(launch.programs,)](*pointers, *numbers)

    def scalar(self, value: np.generic, kind: Any) -> Any:
        """The interpreter would do this itself, but only after a second spent importing torch."""
        return self.tl.tensor(self.interpreter.TensorHandle(np.array([value]), kind), kind)


class KtirInterpreter:
    """IBM's ktir_cpu, which runs each launch on copies of its arguments."""

    def __init__(self) -> None:
        try:
            import ktir_cpu
        except ImportError as error:
            raise ImportError(
                "KTIR runs in ktir_cpu; put a copy of github.com/torch-spyre/ktir-cpu on PYTHONPATH"
            ) from error
        self.ktir_cpu = ktir_cpu
        self.types = {"f32": "f4", "f16": "f2", "bf16": "i4", "i32": "i4", "i64": "i8"}

    def load(self, name: str, text: str) -> Kernel:
        machine = self.ktir_cpu.KTIRInterpreter()
        machine.load(text)
        return functools.partial(self.run, machine, name)

    def run(self, machine: Any, name: str, launch: Launch) -> None:
        names = machine.arg_names(name)
        before = [slab.data.copy() for slab in launch.slabs]
        arrays = [
            data.view(self.types[slab.dtype])
            for data, slab in zip(before, launch.slabs, strict=True)
        ]
        arguments = dict(zip(names, [*arrays, *launch.numbers], strict=True))
        results = machine.execute_function(name, **arguments)
        for parameter, old, slab in zip(names, before, launch.slabs, strict=False):
            new = results[parameter].view(np.uint8)
            np.copyto(slab.data, new, where=new != old)  # Slabs overlap.


class Card:
    def __init__(self, form: str, requests: BinaryIO) -> None:
        self.form = form
        self.requests = requests
        self.blocks: dict[int, NDArray[np.uint8]] = {}
        self.kernels: list[tuple[str, Kernel]] = []

    @functools.cached_property
    def interpreter(self) -> TritonInterpreter | KtirInterpreter:
        return TritonInterpreter() if self.form == "triton" else KtirInterpreter()

    def allocate(self, block: int, size: int, with_nans: bool, freed: list[int]) -> None:
        for old in freed:
            self.blocks.pop(old, None)
        self.blocks[block] = np.zeros(size, np.uint8)
        if with_nans:
            self.blocks[block].fill(NAN_BYTE)

    def write(self, block: int, size: int) -> None:
        self.requests.readinto(self.blocks[block][:size])  # type: ignore[attr-defined]

    def read(self, block: int, size: int) -> memoryview:
        return self.blocks[block][:size].data

    def load(self, name: str, size: int) -> None:
        text = self.requests.read(size).decode(errors="replace")
        self.kernels.append((name, self.interpreter.load(name, text)))

    def launch(
        self,
        kernel: int,
        places: list[tuple[int, str, int, int]],
        lanes: int,
        numbers: list[int],
        programs: int,
        last_core_first: bool,
    ) -> None:
        slabs = [Slab(self.blocks[block][start:end], dtype) for block, dtype, start, end in places]
        name, run = self.kernels[kernel]
        try:
            run(Launch([*slabs, lane_table(lanes)], numbers, programs, last_core_first))
        except Exception as error:
            raise RuntimeError(f"in {name}, {error}") from error


def main() -> None:
    warnings.simplefilter("ignore")  # Padding lanes overflow and divide by zero freely.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C needs no traceback.
    replies, sys.stdout = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), sys.stderr
    card = Card(sys.argv[1], sys.stdin.buffer)
    for line in card.requests:
        method, *arguments = json.loads(line)
        try:
            fault, data = b"", getattr(card, method)(*arguments)
        except Exception as error:
            fault, data = (str(error) or repr(error)).encode(), None
        replies.write(len(fault).to_bytes(8, sys.byteorder) + fault)
        replies.write(data or b"")
        replies.flush()


if __name__ == "__main__":
    main()
