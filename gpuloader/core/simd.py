"""Vector code inside Numba kernels.

Numba has no vector types. A `@traced` function runs once, at compile time, on `Value`s and `Memory`s that
record LLVM instructions, so its Python loops and lists unroll into straight code. The instructions are
LLVM's portable ones, which it fits to the host's vector width. With NUMBA_BOUNDSCHECK=1 every access is checked.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_I64 = ir.IntType(64)


def _type(bits: int, lanes: int | None) -> Any:
    return ir.VectorType(ir.IntType(bits), lanes) if lanes else ir.IntType(bits)


def _binary(instruction: str) -> Callable[["Value", "Value | int"], "Value"]:
    def apply(left: "Value", right: "Value | int") -> "Value":
        return left.wrap(getattr(left.builder, instruction)(left.ir, left.like(right).ir))

    return apply


def _comparison(symbol: str) -> Callable[["Value", "Value | int"], "Value"]:
    def apply(left: "Value", right: "Value | int") -> "Value":
        return left.wrap(left.builder.icmp_signed(symbol, left.ir, left.like(right).ir))

    return apply


class Value:
    """An integer or a vector of integers. Arithmetic wraps; `>>` and comparisons are signed."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.ir = builder, value
        self.lanes: int = value.type.count if isinstance(value.type, ir.VectorType) else 0
        self.bits: int = (value.type.element if self.lanes else value.type).width

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __and__, __or__, __xor__ = _binary("sub"), _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__, shift_in_zeros = _binary("shl"), _binary("ashr"), _binary("lshr")
    __lt__, __gt__, equals = _comparison("<"), _comparison(">"), _comparison("==")

    def wrap(self, value: Any) -> "Value":
        return Value(self.builder, value)

    def like(self, other: "Value | int | Sequence[int]") -> "Value":
        """`other` in this value's type. A scalar fills all lanes, and a sequence is repeated over them."""
        if isinstance(other, Sequence):
            return self.wrap(ir.Constant(self.ir.type, list(other) * (self.lanes // len(other))))
        if isinstance(other, int):
            return self.like([other]) if self.lanes else self.wrap(self.ir.type(other))
        if self.lanes and not other.lanes:
            return other.to(self.bits).split(self.bits).pick([0] * self.lanes)
        return other

    def to(self, bits: int, signed: bool = False) -> "Value":
        """Widen or cut each lane."""
        convert = self.builder.trunc if bits < self.bits else self.builder.sext if signed else self.builder.zext
        return self.wrap(convert(self.ir, _type(bits, self.lanes)))

    def split(self, bits: int) -> "Value":
        """The same bits as lanes of another width."""
        return self.wrap(self.builder.bitcast(self.ir, _type(bits, self.bits * (self.lanes or 1) // bits)))

    def pick(self, indices: Iterable[int], second: "Value | None" = None) -> "Value":
        """A vector of these lanes; those of `second` are numbered after this one's."""
        order = list(indices)
        return self.wrap(self.builder.shuffle_vector(self.ir, (second or self).ir, _type(32, len(order))(order)))

    def lane(self, index: int) -> "Value":
        return self.wrap(self.builder.extract_element(self.ir, _I64(index)))

    def where(self, condition: "Value", otherwise: "Value | int") -> "Value":
        return self.wrap(self.builder.select(condition.ir, self.ir, self.like(otherwise).ir))

    def clamp(self, low: int, high: int) -> "Value":
        raised = self.where(self > low, low)
        return raised.where(raised < high, high)

    def trailing_zeros(self) -> "Value":
        """The value must not be zero."""
        return self.wrap(self.builder.cttz(self.ir, cgutils.true_bit))

    def to_floats(self) -> "Floats":
        return Floats(self.builder, self.builder.sitofp(self.to(32).ir, ir.VectorType(ir.FloatType(), self.lanes)))

    def as_floats(self) -> "Floats":
        """The same bits."""
        return Floats(self.builder, self.builder.bitcast(self.ir, ir.VectorType(ir.FloatType(), self.lanes)))

    def count_ones(self) -> "Value":
        return self.wrap(self.builder.ctpop(self.ir))


def _rounded(instruction: str) -> Callable[["Floats", "Floats"], "Floats"]:
    return lambda left, right: Floats(left.builder, getattr(left.builder, instruction)(left.ir, right.ir))


class Floats:
    """A vector of float32. Each operation rounds by itself, as NumPy's do."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.ir = builder, value

    __add__, __sub__, __mul__, __truediv__ = _rounded("fadd"), _rounded("fsub"), _rounded("fmul"), _rounded("fdiv")

    def as_bits(self) -> Value:
        return Value(self.builder, self.builder.bitcast(self.ir, _type(32, self.ir.type.count)))


class Memory:
    """A one-dimensional contiguous array. Indexing gives a 64-bit scalar, and takes any."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, array)
        self.bits, self._signed = kind.dtype.bitwidth, kind.dtype.signed

    def __getitem__(self, index: Value | int) -> Value:
        return self.load(index, 0).to(64, self._signed)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.store(index, value.to(self.bits))

    def load(self, index: Value | int, lanes: int, bits: int = 0) -> Value:
        pointer = self._pointer(index, bits or self.bits, lanes)
        return Value(self._builder, self._builder.load(pointer, align=1))

    def load_big_endian(self, index: Value | int) -> Value:
        return Value(self._builder, self._builder.bswap(self.load(index, 0, 64).ir))

    def store(self, index: Value | int, value: Value) -> None:
        self._builder.store(value.ir, self._pointer(index, value.bits, value.lanes), align=1)

    def stream(self, index: Value | int, value: Value) -> None:
        """Store past the caches, at an address aligned to the value's size. Other threads need a `fence` first."""
        store = self._builder.store(
            value.ir, self._pointer(index, value.bits, value.lanes), align=value.bits * value.lanes // 8
        )
        store.set_metadata("nontemporal", self._builder.module.add_metadata([ir.IntType(32)(1)]))

    def prefetch(self, index: Value) -> None:
        """Ask for a cache line, which may lie past the array's end."""
        builder, word = self._builder, ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        pointer = builder.bitcast(builder.gep(self._array.data, [index.ir]), cgutils.voidptr_t)
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [pointer, word(0), word(3), word(1)])

    def constant(self, value: int) -> Value:
        return Value(self._builder, _I64(value))

    def fence(self) -> None:
        self._builder.fence("seq_cst")

    def _pointer(self, index: Value | int, bits: int, lanes: int) -> Any:
        builder, position = self._builder, _I64(index) if isinstance(index, int) else index.ir
        if numba.config.BOUNDSCHECK:
            last = builder.add(position, _I64(bits * (lanes or 1) // self.bits - 1))
            for edge in position, last:
                with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", edge, self._array.nitems)):
                    self._context.call_conv.return_user_exc(builder, IndexError, ("vector access out of bounds",))
        return builder.bitcast(builder.gep(self._array.data, [position]), _type(bits, lanes).as_pointer())


def do_while(start: list[Value], body: Callable[[list[Value]], tuple[list[Value], Value]]) -> list[Value]:
    """A loop at run time. `body` maps the state to the next state and to whether to go on."""
    builder = start[0].builder
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    merges = [builder.phi(value.ir.type) for value in start]
    state, again = body([Value(builder, merge) for merge in merges])
    for merge, first, later in zip(merges, start, state, strict=True):
        merge.add_incoming(first.ir, before)
        merge.add_incoming(later.ir, builder.block)
    builder.cbranch(again.ir, loop, after)
    builder.position_at_end(after)
    return state


def interleave(first: Value, second: Value, bits: int) -> tuple[Value, Value]:
    """Alternate pieces of `bits` from the low halves, and from the high halves, of each 128 bits.

    No x86 or Arm shuffle is cheaper than one that stays within 128 bits.
    """
    left, right, count = first.split(bits), second.split(bits), 128 // bits
    low = [base + i // 2 + i % 2 * left.lanes for base in range(0, left.lanes, count) for i in range(count)]
    high = [index + count // 2 for index in low]
    return left.pick(low, right).split(first.bits), left.pick(high, right).split(first.bits)


def dot(pairs: Value, factors: tuple[int, int]) -> Value:
    """The sum of products for each pair of 16-bit lanes. LLVM knows this shape as x86's pmaddwd."""
    products = pairs.to(32, signed=True) * pairs.like(factors).to(32, signed=True)
    return products.pick(range(0, pairs.lanes, 2)) + products.pick(range(1, pairs.lanes, 2))


def pack(low: Value, high: Value) -> Value:
    """Saturate to half the width. Each 128 bits get their lanes of `low`, then those of `high`."""
    count, bits = 128 // low.bits, low.bits // 2
    if low.bits * low.lanes == 512 and "+avx512bw" in cpu_target.target_context.codegen().magic_tuple()[2]:
        # One instruction, which LLVM would otherwise build from five.
        kind = ir.FunctionType(_type(bits, 2 * low.lanes), [low.ir.type] * 2)
        name = f"llvm.x86.avx512.packss{'dw' if bits == 16 else 'wb'}.512"
        function = cgutils.get_or_insert_function(low.builder.module, kind, name)
        return low.wrap(low.builder.call(function, [low.ir, high.ir]))
    both = low.pick(range(2 * low.lanes), high).clamp(-(1 << bits - 1), (1 << bits - 1) - 1).to(bits)
    return both.pick(
        half + first + i for first in range(0, low.lanes, count) for half in (0, low.lanes) for i in range(count)
    )


def transpose(rows: list[Value], bits: int) -> list[Value]:
    """Transpose the square of `bits`-wide pieces in each 128 bits of the rows."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        rows = [row for i in range(half) for row in interleave(rows[i], rows[half + i], bits)]
    return rows


def traced(function: Callable[..., Value | None]) -> Callable[..., int]:
    """Make `function` callable from Numba, with arrays for its Memory and integers for its Value parameters."""
    own = inspect.signature(function)
    result = types.none if own.return_annotation is None else types.int64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wrapped = [
            Memory(context, builder, kind, value) if isinstance(kind, types.Array) else Value(builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        value = function(*wrapped)
        return context.get_dummy_value() if value is None else value.to(64).ir

    def declare(_context: Any, *kinds: Any) -> Any:
        return result(*(kind if isinstance(kind, types.Array) else types.int64 for kind in kinds)), generate

    context = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    declare.__signature__ = own.replace(parameters=[context, *own.parameters.values()])  # type: ignore[attr-defined]
    declare.__name__ = function.__name__
    return intrinsic(declare)  # type: ignore[no-any-return]
