"""The numba types behind `Lanes`, and their operators, which lower to LLVM vector instructions.

A scalar operand of a binary operator is broadcast to all lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from tsde.stats.simd import numba_compat

LANE_COUNT = 64 if "+avx512f" in numba_compat.get_target_cpu_features() else 32
"""Genes per block. Four vector registers per value hide latency and still leave registers free.
No result may depend on it."""


class LanesType(types.Type):
    """The numba type of a vector of LANE_COUNT scalars."""

    def __init__(self, scalar_type: types.Type, llvm_element_type: ir.Type) -> None:
        self.scalar_type = scalar_type
        self.vector_type = ir.VectorType(llvm_element_type, LANE_COUNT)
        super().__init__(f"lanes({scalar_type})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: LanesType) -> None:
        super().__init__(manager, lanes_type, lanes_type.vector_type)


FLOAT_LANES = LanesType(types.float32, ir.FloatType())
UINT_LANES = LanesType(types.uint32, ir.IntType(32))
MASK_LANES = LanesType(types.boolean, ir.IntType(1))


def emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: types.Type, lanes_type: LanesType
) -> Any:
    """Emit a broadcast of the scalar `value` to `lanes_type`. A vector is returned unchanged."""
    if value_type == lanes_type:
        return value
    scalar = numba_compat.emit_cast(context, builder, value, value_type, lanes_type.scalar_type)
    undefined_vector = lanes_type.vector_type(ir.Undefined)
    vector = builder.insert_element(undefined_vector, scalar, ir.IntType(32)(0))
    zero_indices = UINT_LANES.vector_type(None)
    return builder.shuffle_vector(vector, undefined_vector, zero_indices)


def emit_intrinsic_call(builder: Any, name: str, vector: Any) -> Any:
    """Emit a call of the unary LLVM intrinsic `name`, such as "sqrt", on `vector`."""
    function_type = ir.FunctionType(vector.type, [vector.type])
    suffix = numba_compat.get_intrinsic_suffix(vector.type.element)
    full_name = f"llvm.{name}.v{LANE_COUNT}{suffix}"
    function = numba_compat.declare_function(builder.module, function_type, full_name)
    return builder.call(function, [vector])


def _register_binary_operator(
    operation: Any, operand_type: LanesType, result_type: LanesType, emit: Callable[..., Any]
) -> None:
    """Register `operation`, lowered by `emit(builder, left, right)`, for vectors and scalars."""

    def infer_result_type(left: types.Type, right: types.Type) -> LanesType | None:
        vector_types = {side for side in (left, right) if not isinstance(side, types.Number)}
        return result_type if vector_types == {operand_type} else None

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (
            emit_broadcast(context, builder, value, value_type, operand_type)
            for value, value_type in zip(arguments, signature.args, strict=True)
        )
        return emit(builder, left, right)

    type_callable(operation)(lambda _context: infer_result_type)
    lower_builtin(operation, operand_type, operand_type)(lower_call)
    lower_builtin(operation, operand_type, types.Number)(lower_call)
    lower_builtin(operation, types.Number, operand_type)(lower_call)


def _register_instruction(
    lanes_type: LanesType, operator_name: str, builder_method: str, **options: Any
) -> None:
    """Lower `operator_name` and its in-place form to the method `builder_method` of IRBuilder."""

    def emit_instruction(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, builder_method)(left, right, **options)

    for special_name in f"__{operator_name}__", f"__i{operator_name}__":
        operation = getattr(operator, special_name)
        _register_binary_operator(operation, lanes_type, lanes_type, emit_instruction)


def _register_comparison(operation: Any, symbol: str) -> None:
    """Lower `operation` to an ordered float comparison, which is false if an operand is NaN."""

    def emit_comparison(builder: Any, left: Any, right: Any) -> Any:
        return builder.fcmp_ordered(symbol, left, right)

    _register_binary_operator(operation, FLOAT_LANES, MASK_LANES, emit_comparison)


def _register_unary_operator(
    operation: Any, lanes_type: LanesType, emit: Callable[..., Any]
) -> None:
    """Register `operation`, lowered by `emit(builder, vector)`, for `lanes_type`."""

    def infer_result_type(value_type: types.Type) -> LanesType | None:
        return lanes_type if value_type == lanes_type else None

    def lower_call(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    type_callable(operation)(lambda _context: infer_result_type)
    lower_builtin(operation, lanes_type)(lower_call)


def _register_operators() -> None:
    float_methods = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
    mask_methods = {"and": "and_", "or": "or_"}
    uint_methods = mask_methods | {"xor": "xor", "lshift": "shl", "rshift": "lshr"}
    uint_methods |= {"add": "add", "sub": "sub", "mul": "mul"}
    for operator_name, builder_method in float_methods.items():
        # "contract" allows fused multiply-adds and no other fast math, so NaN propagates.
        _register_instruction(FLOAT_LANES, operator_name, builder_method, flags=["contract"])
    for operator_name, builder_method in uint_methods.items():
        _register_instruction(UINT_LANES, operator_name, builder_method)
    for operator_name, builder_method in mask_methods.items():
        _register_instruction(MASK_LANES, operator_name, builder_method)
    for operator_name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        _register_comparison(getattr(operator, operator_name), symbol)

    _register_unary_operator(operator.neg, FLOAT_LANES, lambda builder, value: builder.fneg(value))
    _register_unary_operator(operator.invert, MASK_LANES, lambda builder, mask: builder.not_(mask))
    _register_unary_operator(
        abs, FLOAT_LANES, lambda builder, value: emit_intrinsic_call(builder, "fabs", value)
    )


_register_operators()
