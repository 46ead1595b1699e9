"""Compiles proto/api into the descriptors that the package loads, so that the two cannot drift apart."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROJECT = Path(__file__).resolve().parent


def compile_api() -> None:
    api = PROJECT.parents[1] / "proto/api"
    output = PROJECT / "src/ca2ad/_api.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{api}", "--include_imports"]
    subprocess.run([*protoc, f"--descriptor_set_out={output}", *sorted(api.glob("ca2ad/v1/*.proto"))], check=True)


class CompileApi(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A source distribution has the descriptors already, and no repository around it.
        if not (PROJECT / "PKG-INFO").exists():
            compile_api()


if __name__ == "__main__":
    compile_api()
