"""Optimise LLVM modules for a target, and emit them as one object file."""

from llvmlite import binding as llvm
from llvmlite import ir

from betahat._native.build import BuildError
from betahat._native.targets import C_IMPORTS, INSTRUCTION_SETS, PYTHON_IMPORTS

_TRIPLES = {"linux": "{}-unknown-linux-gnu", "darwin": "{}-apple-macosx11.0", "win32": "{}-pc-windows-msvc"}
_TYPES = {"i": ir.IntType(32), "l": ir.IntType(64), "d": ir.DoubleType(), "v": ir.VoidType()}
_IMPORTS = PYTHON_IMPORTS | C_IMPORTS


def generate_import_table(system: str) -> str:
    """Return a module that defines each imported function as a call through the table that the loader fills."""
    module, table_type = ir.Module(), ir.ArrayType(_TYPES["l"], len(_IMPORTS))
    table = ir.GlobalVariable(module, table_type, "betahat_imports")
    table.initializer = table_type(None)
    for index, (name, codes) in enumerate(_IMPORTS.items()):
        result_type, *parameter_types = (_TYPES[code] for code in codes)
        function = ir.Function(module, ir.FunctionType(result_type, parameter_types), name)
        builder = ir.IRBuilder(function.append_basic_block())
        address = builder.load(builder.gep(table, [_TYPES["i"](0), _TYPES["i"](index)]))
        result = builder.call(builder.inttoptr(address, function.type), function.args)
        builder.ret_void() if codes[0] == "v" else builder.ret(result)
    if system == "win32":  # every object that uses floating point refers to this marker
        ir.GlobalVariable(module, _TYPES["i"], "_fltused").initializer = _TYPES["i"](0)
    return str(module)


def emit_object(name: str, module_texts: list[str], instruction_set: str, system: str) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = INSTRUCTION_SETS[instruction_set]
    triple = _TRIPLES[system].format(target.architecture)
    machine = llvm.Target.from_triple(triple).create_target_machine(
        target.llvm_cpu, opt=3, reloc="pic", codemodel="small"
    )
    module, *other_modules = map(llvm.parse_assembly, module_texts)
    for each_module in (module, *other_modules):
        each_module.triple, each_module.data_layout = triple, str(machine.target_data)
    for other_module in other_modules:
        module.link_in(other_module)

    for symbol in (*module.functions, *module.global_variables):
        if symbol.is_declaration or symbol.name.startswith("llvm.") or symbol.name == "_fltused":
            continue
        if symbol.name in _IMPORTS:
            symbol.visibility = "hidden"
        elif not symbol.name.startswith("betahat_"):
            symbol.linkage = "internal"
        elif system == "win32":
            symbol.storage_class = "dllexport"

    # The first run unrolls the loops over register arrays; the second simplifies what that exposes.
    for is_last_run in (False, True):
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization = is_last_run, False
        pass_builder = llvm.create_pass_builder(machine, options)
        pass_builder.getModulePassManager().run(module, pass_builder)

    undefined_names = {function.name for function in module.functions if function.is_declaration} - set(_IMPORTS)
    if unresolved_names := sorted(symbol for symbol in undefined_names if not symbol.startswith("llvm.")):
        raise BuildError(
            f"kernels/{name}.py has unresolved symbols: {', '.join(unresolved_names)}. A kernel cannot raise an "
            "exception, as a slice assignment or a range with a variable step can. Add C functions to C_IMPORTS."
        )
    return machine.emit_object(module)
