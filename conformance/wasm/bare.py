"""Runs a module in wasmtime's own library for Python, as the reference for runtier."""

import argparse
import importlib.metadata
import sys
import time

import wasmtime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    version = importlib.metadata.version("wasmtime")
    parser.add_argument("--version", action="version", version=f"wasmtime {version}")
    parser.add_argument("--time", action="store_true", help="print its milliseconds")
    parser.add_argument("--root", help="the folder that it gets as /")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="MODULE [ARG...]")
    given = parser.parse_args()

    wasi = wasmtime.WasiConfig()
    wasi.argv = given.words
    wasi.env = [entry.split("=", 1) for entry in given.env]
    wasi.inherit_stdin()
    wasi.inherit_stdout()
    wasi.inherit_stderr()
    if given.root:
        wasi.preopen_dir(given.root, "/")
    store = wasmtime.Store()
    store.set_wasi(wasi)
    linker = wasmtime.Linker(store.engine)
    linker.define_wasi()
    module = wasmtime.Module.from_file(store.engine, given.words[0])
    start = linker.instantiate(store, module).exports(store)["_start"]
    began = time.perf_counter()
    try:
        start(store)
    except wasmtime.ExitTrap as trap:
        return trap.code
    if given.time:
        print((time.perf_counter() - began) * 1000)
    return 0


sys.exit(main())
