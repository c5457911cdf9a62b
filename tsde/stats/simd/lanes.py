"""Arrays and intrinsics for `Lanes`, a SIMD vector with one value per gene of a block.

All genes share one design, so they share one control flow. Arithmetic on `Lanes` becomes LLVM
vector instructions, which LLVM splits to fit any CPU. Nothing depends on auto-vectorization, and
no lane affects another: a gene's results are bit-identical whichever genes share its block.

The shape of a `LaneArray` omits the lane axis.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, typeof_impl

from tsde.stats.simd import numba_compat
from tsde.stats.simd.lane_types import (
    FLOAT_LANES,
    LANE_COUNT,
    MASK_LANES,
    UINT_LANES,
    LanesType,
    emit_broadcast,
    emit_intrinsic_call,
)

type Lanes = Any
"""In a kernel: a float32, a uint32 or a boolean for each gene of a block."""
type LaneArray = Any
"""An array whose elements are `Lanes`."""

_CACHE_LINE_BYTES = 64
_SCALAR_BYTES = 4


# Arrays


class _LaneView(numba_compat.CustomTypedArray):
    """A structured array that numba types as an array of `Lanes`."""


_LANE_DTYPES: dict[type, np.dtype] = {
    np.float32: np.dtype([("floats", np.float32, LANE_COUNT)]),
    np.uint32: np.dtype([("bits", np.uint32, LANE_COUNT)]),
}


@typeof_impl.register(_LaneView)
def _infer_view_type(view: _LaneView, _context: Any) -> types.Array:
    element_type = FLOAT_LANES if view.dtype.names == ("floats",) else UINT_LANES
    return types.Array(element_type, view.ndim, "C", aligned=False)


def allocate_lanes(*shape: int, dtype: type = np.float32) -> LaneArray:
    """Return a zeroed lane array of `shape`, aligned so that no load spans two cache lines."""
    scalar_count = math.prod(shape) * LANE_COUNT
    buffer: np.ndarray = np.zeros(scalar_count + _CACHE_LINE_BYTES // _SCALAR_BYTES, dtype)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // _SCALAR_BYTES
    aligned_buffer = buffer[start : start + scalar_count]
    return aligned_buffer.view(_LANE_DTYPES[dtype]).reshape(shape).view(_LaneView)


def view_as_ndarray(lanes: LaneArray) -> np.ndarray:
    """Return a scalar view of `lanes`, of shape (..., lane)."""
    return np.asarray(lanes)[lanes.dtype.names[0]]


def copy_lanes(lanes: LaneArray) -> LaneArray:
    """Return an aligned copy of the float32 lane array `lanes`."""
    copy = allocate_lanes(*lanes.shape)
    view_as_ndarray(copy)[...] = view_as_ndarray(lanes)
    return copy


def pack_blocks(array: np.ndarray, dtype: type = np.float32) -> LaneArray:
    """Copy `array` (..., gene) to a lane array (block, ...). The genes must fill whole blocks."""
    *shape, gene_count = array.shape
    block_count = gene_count // LANE_COUNT
    lanes = allocate_lanes(block_count, *shape, dtype=dtype)
    view_as_ndarray(lanes)[...] = np.moveaxis(array.reshape(*shape, block_count, LANE_COUNT), -2, 0)
    return lanes


def unpack_blocks(lanes: LaneArray) -> np.ndarray:
    """Convert the lane array `lanes` (block, ...) to an array (..., gene)."""
    block_count, *shape = lanes.shape
    return np.moveaxis(view_as_ndarray(lanes), 0, -2).reshape(*shape, block_count * LANE_COUNT)


def take_lanes(lanes: LaneArray, gene_indices: np.ndarray) -> LaneArray:
    """Gather the genes at `gene_indices` from `lanes` (block, ...) into new blocks."""
    values = view_as_ndarray(lanes)[gene_indices // LANE_COUNT, ..., gene_indices % LANE_COUNT]
    return pack_blocks(np.moveaxis(values, 0, -1))


def put_lanes(lanes: LaneArray, gene_indices: np.ndarray, source: LaneArray) -> None:
    """Scatter the genes of `source` to `gene_indices` in `lanes`, ignoring padding in `source`."""
    values = np.moveaxis(unpack_blocks(source), -1, 0)[: len(gene_indices)]
    view_as_ndarray(lanes)[gene_indices // LANE_COUNT, ..., gene_indices % LANE_COUNT] = values


def pad_to_blocks(gene_indices: np.ndarray) -> np.ndarray:
    """Pad `gene_indices` to a multiple of LANE_COUNT by repeating the last index."""
    return np.pad(gene_indices, (0, -len(gene_indices) % LANE_COUNT), mode="edge")


# Intrinsics


def _build_unary_intrinsic(
    operand_type: LanesType, result_type: types.Type, emit: Callable[..., Any]
) -> Any:
    """Return an intrinsic that broadcasts its argument and applies `emit(builder, vector)`."""

    def type_call(_typing_context: Any, value_type: types.Type) -> Any:
        def lower_call(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            vector = emit_broadcast(context, builder, arguments[0], value_type, operand_type)
            return emit(builder, vector)

        return result_type(value_type), lower_call

    return intrinsic(type_call)


def _emit_any_lane_set(builder: Any, mask: Any) -> Any:
    packed_mask = builder.bitcast(mask, ir.IntType(LANE_COUNT))
    return builder.icmp_unsigned("!=", packed_mask, packed_mask.type(0))


splat = _build_unary_intrinsic(FLOAT_LANES, FLOAT_LANES, lambda _builder, value: value)
"""Broadcast a scalar to float32 lanes."""
sqrt = _build_unary_intrinsic(
    FLOAT_LANES, FLOAT_LANES, lambda builder, value: emit_intrinsic_call(builder, "sqrt", value)
)
is_any_lane_set = _build_unary_intrinsic(MASK_LANES, types.boolean, _emit_any_lane_set)
count_bits = _build_unary_intrinsic(
    UINT_LANES, UINT_LANES, lambda builder, bits: emit_intrinsic_call(builder, "ctpop", bits)
)
bitcast_to_uint = _build_unary_intrinsic(
    FLOAT_LANES, UINT_LANES, lambda builder, value: builder.bitcast(value, UINT_LANES.vector_type)
)
bitcast_to_float = _build_unary_intrinsic(
    UINT_LANES, FLOAT_LANES, lambda builder, bits: builder.bitcast(bits, FLOAT_LANES.vector_type)
)
convert_signed_to_float = _build_unary_intrinsic(
    UINT_LANES, FLOAT_LANES, lambda builder, bits: builder.sitofp(bits, FLOAT_LANES.vector_type)
)
"""Read uint32 lanes as int32, and convert their values to float32."""


def _type_where(
    _typing_context: Any, mask_type: types.Type, true_type: types.Type, false_type: types.Type
) -> Any:
    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        true_vector, false_vector = (
            emit_broadcast(context, builder, value, value_type, FLOAT_LANES)
            for value, value_type in zip(arguments[1:], signature.args[1:], strict=True)
        )
        return builder.select(arguments[0], true_vector, false_vector)

    return FLOAT_LANES(mask_type, true_type, false_type), lower_call


def _type_store_rounded(
    _typing_context: Any, array_type: types.Array, _start_type: types.Type, value_type: types.Type
) -> Any:
    if array_type != types.int16[::1]:
        return None

    def lower_call(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, start, value = arguments
        rounded = emit_intrinsic_call(builder, "rint", value)
        int32_vector = builder.fptosi(rounded, UINT_LANES.vector_type)
        int16_vector = builder.trunc(int32_vector, ir.VectorType(ir.IntType(16), LANE_COUNT))
        data_pointer = numba_compat.emit_data_pointer(context, builder, array_type, array)
        address = builder.gep(data_pointer, [start])
        vector_pointer = builder.bitcast(address, int16_vector.type.as_pointer())
        builder.store(int16_vector, vector_pointer, align=2)
        return numba_compat.get_none_value(context)

    return types.none(array_type, types.intp, value_type), lower_call


def _type_gather(_typing_context: Any, array_type: types.Array, index_type: types.Type) -> Any:
    is_float_vector = array_type.ndim == 1 and array_type.dtype in (FLOAT_LANES, types.float32)
    if not is_float_vector or index_type != FLOAT_LANES:
        return None

    def lower_call(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, index = arguments
        (byte_stride,) = numba_compat.emit_strides(context, builder, array_type, array)
        scalar_stride = builder.ashr(byte_stride, byte_stride.type(2))  # divides by _SCALAR_BYTES
        strides = emit_broadcast(context, builder, scalar_stride, types.intp, UINT_LANES)
        offsets = builder.mul(builder.fptosi(index, UINT_LANES.vector_type), strides)
        if array_type.dtype == FLOAT_LANES:
            offsets = builder.add(offsets, UINT_LANES.vector_type(list(range(LANE_COUNT))))
        data_pointer = numba_compat.emit_data_pointer(context, builder, array_type, array)
        float_pointer = builder.bitcast(data_pointer, ir.FloatType().as_pointer())
        gathered = FLOAT_LANES.vector_type(None)
        for lane in map(ir.IntType(32), range(LANE_COUNT)):
            address = builder.gep(float_pointer, [builder.extract_element(offsets, lane)])
            gathered = builder.insert_element(gathered, builder.load(address), lane)
        return gathered

    return FLOAT_LANES(array_type, index_type), lower_call


where: Any = intrinsic(_type_where)
"""where(mask, if_true, if_false): select per lane, as float32. Scalars are broadcast."""
gather: Any = intrinsic(_type_gather)
"""gather(array, index): index a 1-D array of lanes or float32 per lane, with no bounds check."""
store_rounded: Any = intrinsic(_type_store_rounded)
"""store_rounded(array, start, value): round the lanes into a contiguous int16 array at `start`."""
