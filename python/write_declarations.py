"""write_declarations.py PREPROCESSED_C MODULE: writes a cffi module, which any Python imports with no parsing."""

import sys
from pathlib import Path

import cffi

source, module = map(Path, sys.argv[1:])
ffi = cffi.FFI()
ffi.cdef(source.read_text("utf-8"))
ffi.set_source(module.stem, None)
ffi.emit_python_code(str(module))
module.touch()  # cffi leaves a module that would not change, and the build would then write it for ever
