"""Each private API of numba and llvmlite in numba_compat still behaves as tsde assumes."""

import ast
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import llvmlite.binding
import numba
import numpy as np
import pytest
from llvmlite import ir
from numba import types
from numba.core import caching, event
from numba.extending import intrinsic, typeof_impl

import tsde
from tsde.stats.simd import numba_compat

PRIVATE_MODULES = ("numba.core", "llvmlite.binding")


def add_one(value):
    return value + 1


def compile_with_private_options(function, *, python_callable=True, force_inline=False):
    options = numba_compat.build_private_jit_options(
        python_callable=python_callable, force_inline=force_inline
    )
    return numba.njit(**options)(function)


class MemoryStorage:
    """A CacheStorage that keeps serialized compile results in a dict."""

    def __init__(self):
        self.entries = {}

    def load(self, key):
        return pickle.loads(self.entries[key]) if key in self.entries else None

    def save(self, key, compile_result):
        self.entries[key] = numba_compat.serialize_compile_result(compile_result)


@pytest.fixture
def storage(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return MemoryStorage()


def build_cached_dispatcher(storage):
    dispatcher = compile_with_private_options(add_one)
    numba_compat.attach_cache(dispatcher, lambda _directory: storage)
    return dispatcher


def test_private_options_disable_the_numba_runtime():
    def allocate_array():
        return np.empty(3).size

    assert numba.njit(allocate_array)() == 3
    with pytest.raises(numba.NumbaError):
        compile_with_private_options(allocate_array)()


@pytest.mark.parametrize("python_callable", [False, True])
@pytest.mark.parametrize("force_inline", [False, True])
def test_private_options_control_wrappers_and_inlining(python_callable, force_inline):
    dispatcher = compile_with_private_options(
        add_one, python_callable=python_callable, force_inline=force_inline
    )
    dispatcher.compile((types.int64,))
    llvm_ir = dispatcher.inspect_llvm((types.int64,))
    assert "@cfunc." not in llvm_ir
    assert ("@_ZN7cpython" in llvm_ir) == python_callable
    assert ("alwaysinline" in llvm_ir) == force_inline


def test_target_cpu_features_equal_those_of_the_code_generator():
    _triple, _cpu_name, features = numba.njit(add_one).targetctx.codegen().magic_tuple()
    assert numba_compat.get_target_cpu_features() == features


def test_environment_overrides_target_cpu_features():
    script = "from tsde.stats.simd import numba_compat as c; print(c.get_target_cpu_features())"
    environment = os.environ | {"NUMBA_CPU_FEATURES": "+sse2"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "+sse2\n"


def test_compilation_wrapper_runs_once_per_argument_type():
    compiled_arguments = []

    def record_compilation(compile_function, *arguments):
        compiled_arguments.append(arguments)
        return compile_function(*arguments)

    dispatcher = numba.njit(add_one)
    numba_compat.wrap_compilation(dispatcher, record_compilation)
    assert [dispatcher(1), dispatcher(2), dispatcher(0.5)] == [2, 3, 1.5]
    assert compiled_arguments == [(1,), (0.5,)]


def test_compile_callback_runs_on_cache_miss_only(storage, monkeypatch):
    monkeypatch.setitem(event._registered, "numba:compile", [])  # unregisters it after the test
    module_names = []
    numba_compat.register_compile_callback(module_names.append)
    build_cached_dispatcher(storage)(1)
    assert module_names == [__name__]
    build_cached_dispatcher(storage)(1)
    assert module_names == [__name__]


def test_llvm_lock_blocks_calls_into_llvm():
    thread = threading.Thread(target=llvmlite.binding.get_process_triple)
    with numba_compat.get_llvm_lock():
        thread.start()
        thread.join(timeout=0.2)
        assert thread.is_alive()
    thread.join(timeout=60)
    assert not thread.is_alive()


def test_cache_saves_to_and_loads_from_the_attached_storage(storage, tmp_path):
    assert build_cached_dispatcher(storage)(1) == 2
    assert len(storage.entries) == 1
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []

    dispatcher = build_cached_dispatcher(storage)
    assert dispatcher(1) == 2
    assert dispatcher.stats.cache_hits.total() == 1


def test_cache_key_holds_argument_types_and_cpu(storage):
    dispatcher = build_cached_dispatcher(storage)
    dispatcher(1)
    (key,) = storage.entries
    _triple, cpu_name, features = dispatcher.targetctx.codegen().magic_tuple()
    for expected_part in "int64", cpu_name, features:
        assert expected_part in repr(key)


def test_cache_load_does_not_refresh_the_target_context(storage, monkeypatch):
    build_cached_dispatcher(storage)(1)
    dispatcher = build_cached_dispatcher(storage)
    monkeypatch.setattr(dispatcher.targetctx, "refresh", lambda: pytest.fail("refresh was called"))
    assert dispatcher(1) == 2


def test_cache_directory_is_under_the_configured_directory(storage, tmp_path):
    directories = []

    def build_storage(directory):
        directories.append(directory)
        return storage

    numba_compat.attach_cache(numba.njit(add_one), build_storage)
    assert [directory.parent for directory in directories] == [tmp_path]


def test_dispatcher_stays_uncached_without_a_cache_directory(storage, monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert build_cached_dispatcher(storage)(1) == 2
    assert storage.entries == {}


def test_custom_typed_array_is_dispatched_by_its_registered_type():
    class UnsignedView(numba_compat.CustomTypedArray):
        pass

    @typeof_impl.register(UnsignedView)
    def infer_unsigned_type(_view, _context):
        return types.uint8[::1]

    @numba.njit
    def get_first_element(array):
        return array[0]

    array = np.array([-1], np.int8)
    assert get_first_element(array) == -1
    assert get_first_element(array.view(UnsignedView)) == 255


def test_function_is_declared_once_per_module():
    module = ir.Module()
    function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType()])
    function = numba_compat.declare_function(module, function_type, "llvm.sqrt.f32")
    assert numba_compat.declare_function(module, function_type, "llvm.sqrt.f32") is function
    assert module.functions == [function]


def test_intrinsic_suffixes_follow_llvm_naming():
    assert numba_compat.get_intrinsic_suffix(ir.FloatType()) == "f32"
    assert numba_compat.get_intrinsic_suffix(ir.IntType(32)) == "i32"


def test_intrinsic_reads_strides_casts_and_writes_through_the_data_pointer():
    @intrinsic
    def store_row_stride(_typing_context, array_type):
        def emit_store(context, builder, _signature, arguments):
            row_stride, _ = numba_compat.emit_strides(context, builder, array_type, arguments[0])
            value = numba_compat.emit_cast(context, builder, row_stride, types.intp, types.float32)
            pointer = numba_compat.emit_data_pointer(context, builder, array_type, arguments[0])
            builder.store(value, pointer)
            return numba_compat.get_none_value(context)

        return types.none(array_type), emit_store

    @numba.njit
    def call_intrinsic(array):
        return store_row_stride(array)

    array = np.zeros((2, 3), np.float32)
    assert call_intrinsic(array[:, 1:]) is None
    assert array.tolist() == [[0, 12, 0], [0, 0, 0]]


def find_private_references(source):
    """Return the imports and attribute accesses in `source` that reach into PRIVATE_MODULES."""
    dotted_names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            dotted_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            dotted_names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            dotted_names.append(ast.unparse(node))
    return [name for name in dotted_names if ".".join(name.split(".")[:2]) in PRIVATE_MODULES]


@pytest.mark.parametrize(
    "source",
    [
        "import numba.core.event",
        "from numba import core",
        "from numba.core.caching import FunctionCache",
        "from llvmlite import binding",
        "import numba; numba.core.event",
    ],
)
def test_every_form_of_private_reference_is_detected(source):
    assert find_private_references(source)


def test_only_numba_compat_references_private_modules():
    package_directory = Path(tsde.__file__).parent
    referencing_paths = [
        path.relative_to(package_directory).as_posix()
        for path in package_directory.rglob("*.py")
        if find_private_references(path.read_bytes())
    ]
    assert referencing_paths == ["stats/simd/numba_compat.py"]
