# shellcheck shell=bash
# Source this from the repository's root. It puts the pinned Python packages on PATH, installing them
# under target/ if need be, and generates the API's Python modules.

venv=$PWD/target/python/venv
if ! cmp -s tests/python/requirements.txt "$venv/installed.txt"; then
    python3 -c 'import sys; sys.version_info >= (3, 11) or sys.exit("the reference needs Python 3.11 or later")'
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement tests/python/requirements.txt >&2
    cp tests/python/requirements.txt "$venv/installed.txt"
fi
export PATH=$venv/bin:$PATH

mkdir -p target/python/stubs
python -m grpc_tools.protoc -I proto/api --python_out target/python/stubs --pyi_out target/python/stubs \
    proto/api/ca2ad/v1/*.proto
