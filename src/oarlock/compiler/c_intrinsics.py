"""C spellings of the IR's types and intrinsics: small wrappers, written out only when a file uses them."""

from __future__ import annotations

from oarlock.compiler.expr import BOOL, FLOAT32, Type
from oarlock.compiler.target import Target
from oarlock.core.errors import OarlockError

_SCALARS = {"bool": "uint8_t", "float32": "float", "float64": "double"}
_X86_ROUNDING = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}
_ABSOLUTE = "return a > 0 ? a : -a;"
_BOOL, _FLOAT32 = BOOL.dtype, FLOAT32.dtype
_COMBINE = {"add": "a + b", "mul": "a * b"}


def suffix(type: Type) -> str:
    """`f32`, `i64`, `f32x16` and so on. A vector of conditions is one of int32, each 0 or -1."""
    if type.is_bool:
        return "u8" if type.lanes == 1 else f"i32x{type.lanes}"
    return f"{type.dtype.kind}{type.dtype.itemsize * 8}" + (f"x{type.lanes}" if type.lanes > 1 else "")


class Intrinsics:
    """Hands out C names, and keeps the definitions behind them in an order that compiles."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.definitions: dict[str, str] = {}

    def type_name(self, type: Type) -> str:
        if type.lanes > 1:
            element = "int32_t" if type.is_bool else self.type_name(type.with_lanes(1))
            size = type.lanes * (4 if type.is_bool else type.dtype.itemsize)
            name = f"ol_{suffix(type)}"
            self.definitions.setdefault(
                name, f"typedef {element} {name} __attribute__((vector_size({size})));"
            )
            return name
        if type.dtype.kind not in "iu" and type.dtype.name not in _SCALARS:
            raise OarlockError(f"C has no arithmetic for {type.dtype}")
        return _SCALARS.get(type.dtype.name, f"{type.dtype.name}_t") + " *" * type.is_handle

    def function(self, name: str, type: Type) -> str:
        """The wrapper of the intrinsic `name` for operands of `type`."""
        spelling = f"ol_{name}_{suffix(type)}"
        if spelling not in self.definitions:
            result, parameters, body = self._wrapper(name, type)
            self.definitions[spelling] = f"static inline {result} {spelling}({parameters}) {{ {body} }}"
        return spelling

    def _wrapper(self, name: str, type: Type) -> tuple[str, str, str]:
        t, element = self.type_name(type), self.type_name(type.with_lanes(1))
        unaligned = f"typedef {t} unaligned __attribute__((aligned({type.dtype.itemsize})));"
        match name:
            case "load":
                return t, f"const {element} *p", f"{unaligned} return *(const unaligned *)p;"
            case "store":
                return "void", f"{element} *p, {t} v", f"{unaligned} *(unaligned *)p = v;"
            case "load_first":
                return t, f"const {element} *p, int64_t n", self._load_first(type)
            case "store_first":
                return "void", f"{element} *p, {t} v, int64_t n", self._store_first(type)
            case "broadcast":  # x + 0 would keep a real addition, because of -0
                return t, f"{'int32_t' if type.is_bool else element} x", f"return x - ({t}){{0}};"
            case "blend":
                mask = self.type_name(Type(_BOOL, type.lanes))
                return t, f"{mask} m, {t} a, {t} b", f"return ({t})((({mask})a & m) | (({mask})b & ~m));"
            case "max" | "min" | "max_bound" | "min_bound":
                return t, f"{t} a, {t} b", self._extreme(name, type)
            case "floordiv" | "mod" if type.lanes == 1:
                return t, f"{t} a, {t} b", _division(name, t, signed=type.dtype.kind == "i")
            case "abs":
                return t, f"{t} a", self._absolute(type)
            case "from_bits":
                bits = "int32_t" if type.is_float else "float"
                return t, f"{bits} a", f"union {{ {bits} from; {t} to; }} u = {{a}}; return u.to;"
        if name.startswith("across_"):
            return element, f"{t} v", self._across(name.removeprefix("across_"), type)
        arguments = ["a", "b"] if name in ("pow", "atan2", "fmod", "floordiv", "mod") else ["a"]
        return t, ", ".join(f"{t} {a}" for a in arguments), self._library(name, type, arguments)

    def _fits_avx(self, type: Type) -> bool:
        is_narrow = type.dtype.itemsize == 4 and 4 <= type.lanes <= self.target.lanes
        return is_narrow and "avx" in self.target.features

    def _x86(self, type: Type, instruction: str, *inputs: str) -> str:
        """Assembly, since GCC and Clang name these builtins differently and `immintrin.h` is slow to parse."""
        register = "v" if "avx512vl" in self.target.features or type.lanes == 16 else "x"
        operands = ", ".join(f'"{register}"({name})' for name in inputs)
        return (
            f'{self.type_name(type)} r; __asm__("{instruction}" : "={register}"(r) : {operands}); return r;'
        )

    def _first_lanes_mask(self, type: Type) -> str:
        if type.lanes == 16:
            return "(uint16_t)((1u << n) - 1)"
        indices = ", ".join(map(str, range(type.lanes)))
        return f"({self.type_name(Type(_BOOL, type.lanes))}){{{indices}}} < (int32_t)n"

    def _load_first(self, type: Type) -> str:
        t, floats = self.type_name(type), self.type_name(Type(_FLOAT32, type.lanes))
        if not self._fits_avx(type):
            return f"{t} r = {{0}}; for (int i = 0; i < {type.lanes}; i++) if (i < n) r[i] = p[i]; return r;"
        builtin = {16: "loadups512_mask", 8: "maskloadps256", 4: "maskloadps"}[type.lanes]
        fill = f"({floats}){{0}}, " if type.lanes == 16 else ""
        return f"return ({t})__builtin_ia32_{builtin}((const void *)p, {fill}{self._first_lanes_mask(type)});"

    def _store_first(self, type: Type) -> str:
        if not self._fits_avx(type):
            return f"for (int i = 0; i < {type.lanes}; i++) if (i < n) p[i] = v[i];"
        value, mask = f"({self.type_name(Type(_FLOAT32, type.lanes))})v", self._first_lanes_mask(type)
        if type.lanes == 16:
            return f"__builtin_ia32_storeups512_mask((void *)p, {value}, {mask});"
        return f"__builtin_ia32_maskstoreps{'256' * (type.lanes == 8)}((void *)p, {mask}, {value});"

    def _extreme(self, name: str, type: Type) -> str:
        """A NaN on either side wins. The `_bound` forms, for a constant `a`, take one instruction on x86."""
        kind = name[:3]
        a_wins = f"a {'>' if kind == 'max' else '<'} b"
        if type.is_float and name == kind:
            a_wins = f"({a_wins}) | (a != a)"
        if type.lanes == 1:
            return f"return ({a_wins}) ? a : b;"
        if type.dtype == _FLOAT32 and name != kind and self._fits_avx(type):
            return self._x86(type, f"v{kind}ps %2, %1, %0", "a", "b")
        if type == Type(_FLOAT32, 4) and (self.target.arch, self.target.bits) == ("arm", 64):
            instruction = f'"f{kind} %0.4s, %1.4s, %2.4s" : "=w"(r) : "w"(a), "w"(b)'
            return f"{self.type_name(type)} r; __asm__({instruction}); return r;"
        return f"return {self.function('blend', type)}({a_wins}, a, b);"

    def _absolute(self, type: Type) -> str:
        if type.lanes == 1:
            return (
                f"return __builtin_fabs{'f' * (type.dtype == _FLOAT32)}(a);" if type.is_float else _ABSOLUTE
            )
        if type.is_float:
            return (
                f"return ({self.type_name(type)})(({self.type_name(Type(_BOOL, type.lanes))})a & INT32_MAX);"
            )
        return f"return {self.function('blend', type)}(a < 0, -a, a);"

    def _across(self, name: str, type: Type) -> str:
        half = type.with_lanes(type.lanes // 2)
        h = self.type_name(half)
        both = _COMBINE.get(name) or f"{self.function(name, half)}(a, b)"
        rest = f"{self.function(f'across_{name}', half)}({both})" if half.lanes > 1 else both
        halves = f"union {{ {self.type_name(type)} whole; {h} half[2]; }} u = {{v}};"
        return f"{halves} {h} a = u.half[0], b = u.half[1]; return {rest};"

    def _library(self, name: str, type: Type, arguments: list[str]) -> str:
        if type.lanes == 1:
            return f"return __builtin_{name}{'f' * (type.dtype == _FLOAT32)}({', '.join(arguments)});"
        if type.dtype == _FLOAT32 and self._fits_avx(type):
            if name == "sqrt":
                return self._x86(type, "vsqrtps %1, %0", "a")
            if name in _X86_ROUNDING:
                instruction = "vrndscaleps" if "avx512f" in self.target.features else "vroundps"
                return self._x86(type, f"{instruction} ${_X86_ROUNDING[name]}, %1, %0", "a")
        one = f"{self.function(name, type.with_lanes(1))}({', '.join(f'{a}[i]' for a in arguments)})"
        return f"for (int i = 0; i < {type.lanes}; i++) a[i] = {one}; return a;"


def _division(name: str, t: str, signed: bool) -> str:
    """Rounds down, and never traps."""
    if not signed:
        return f"return b ? a {'/' if name == 'floordiv' else '%'} b : 0;"
    inexact_and_negative = "(a % b != 0 && (a ^ b) < 0)"
    if name == "floordiv":
        return f"return b == 0 ? 0 : b == -1 ? ({t})(0 - (u{t})a) : a / b - {inexact_and_negative};"
    return f"return b == 0 || b == -1 ? 0 : a % b + ({inexact_and_negative} ? b : 0);"
