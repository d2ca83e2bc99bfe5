"""Compiles each module that has a `.pxd` beside it, and bundles the report's JavaScript.

Hatch calls this file for a wheel and for an editable install. `python hatch_build.py` brings a
checkout up to date in place. Without a working C compiler nothing is compiled and the modules run
as plain Python, but any other failure stops the build.
"""

import compileall
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path(__file__).parent / "src/peergrid"
compiled = SimpleNamespace(**runpy.run_path(str(PACKAGE / "scenarios/compiled.py")))
LIBRARY = "scenarios/report/page/library.py"

# Types come from the .pxd alone. Indexes are not checked, and a negative one does not wrap.
DIRECTIVES = (
    "language_level=3,infer_types=True,annotation_typing=False,"
    "boundscheck=False,wraparound=False,initializedcheck=False,auto_pickle=False"
)
# A fused multiply and add would round differently from Python.
FLAGS = ["-O3", "-g0", "-fwrapv", "-ffp-contract=off"]
# Cython's own support code goes in this one module, which cuts the time to build by half.
SHARED = "_cython"


class BuildError(Exception):
    pass


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            build_in_place()
            return
        self._folder = tempfile.TemporaryDirectory()
        place, script = bundle(PACKAGE, Path(self._folder.name))
        build_data["force_include"][str(script)] = place.relative_to(PACKAGE.parent).as_posix()
        for source, made in build(PACKAGE, to_build(PACKAGE), Path(self._folder.name)):
            place = compiled.binary(source).relative_to(PACKAGE.parent)
            build_data["force_include"][str(made)] = place.as_posix()
            build_data.update(pure_python=False, infer_tag=True)


def bundle(package, folder):
    """Write the report's JavaScript in `folder`. Return where it belongs, and where it is."""
    library = runpy.run_path(str(package / LIBRARY))
    made = folder / library["BUILT"].name
    made.write_text(library["javascript"](), encoding="utf-8")
    return library["BUILT"], made


def to_build(package):
    """Each source with the mark that its binary must hold, which also says how it was built."""
    digests = {package / f"{SHARED}.py": "shared", **compiled.sources(package)}
    recipe = " ".join([metadata.version("cython"), DIRECTIVES, *FLAGS])
    return {source: f"{digest} {recipe}" for source, digest in digests.items()}


def build_in_place(package=PACKAGE):
    """A binary hides its source, so those that are out of date go first, whatever happens next."""
    sources = to_build(package)
    stale = {
        path: digest for path, digest in sources.items() if not compiled.is_current(path, digest)
    }
    current = {compiled.binary(path) for path in sources.keys() - stale.keys()}
    for old in set(compiled.files(package, compiled.EXTENSION_SUFFIXES[0])) - current:
        old.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for source, made in build(package, stale, Path(folder)):
            # No other process may import a file that is half written.
            whole = shutil.copy(made, source.with_suffix(f".{os.getpid()}.part"))
            whole.replace(compiled.binary(source))
        if package == PACKAGE:
            place, script = bundle(package, Path(folder))
            shutil.copy(script, place.with_suffix(f".{os.getpid()}.part")).replace(place)
    # pip does this for a wheel. Without it, each process that may not write bytecode starts slowly.
    for source in compiled.files(package, ".py"):
        compileall.compile_file(source, quiet=2)


def build(package, sources, folder):
    """Compile the sources in parallel, and yield each with the binary that was made in `folder`."""
    if not sources:
        return
    if not has_compiler(folder):
        print("no working C compiler or no Python headers, so nothing is compiled", file=sys.stderr)
        return

    def one(source):
        relative = source.relative_to(package.parent)
        name = ".".join(relative.with_suffix("").parts)
        print(f"compiling {name}", file=sys.stderr)
        if source.stem == SHARED:
            c_file = folder / f"{SHARED}.c"
            options = ["--generate-shared", c_file]
        else:
            c_file = folder / f"{name}.c"
            options = ["-X", DIRECTIVES, "-I", ".", "--shared", f"{package.name}.{SHARED}"]
            options += ["--module-name", name, relative, "-o", c_file]
        if subprocess.call([sys.executable, "-m", "cython", *options], cwd=package.parent):
            raise BuildError(f"Cython refused {relative}")
        with c_file.open("a") as file:
            file.write(f'\nPy_EXPORTED_SYMBOL char source_digest[] = "{sources[source]}";\n')
        return source, compile_c(name, c_file)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(one, sources)


def has_compiler(folder):
    probe = folder / "probe.c"
    probe.write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
    try:
        compile_c("probe", probe)
    except BuildError:
        return False
    return True


def compile_c(name, c_file):
    """setuptools knows each platform's compiler, and heeds CC, CFLAGS and LDFLAGS."""
    from setuptools import Distribution, Extension, errors

    extension = Extension(name, [str(c_file)], extra_compile_args=FLAGS)
    command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = str(c_file.with_suffix(""))
    command.ensure_finalized()
    try:
        command.run()
    except (errors.CCompilerError, errors.ExecError, errors.PlatformError) as error:
        raise BuildError(f"the C compiler failed on {name}: {error}") from error
    return Path(command.get_ext_fullpath(name))


if __name__ == "__main__":
    try:
        build_in_place()
    except BuildError as error:
        sys.exit(f"error: {error}")
