# shellcheck shell=bash
# Source this from the repository's root. It puts the pinned Python packages on PATH, installing them
# under target/ if need be, generates the API's Python modules, and makes client/python importable.

# make_venv FOLDER REQUIREMENTS
make_venv() {
    if ! cmp -s "$2" "$1/installed.txt"; then
        python3 -c 'import sys; sys.version_info >= (3, 11) or sys.exit("the reference needs Python 3.11 or later")'
        python3 -m venv --clear "$1"
        "$1/bin/pip" install --quiet --requirement "$2" >&2
        cp "$2" "$1/installed.txt"
    fi
}

venv=$PWD/target/python/venv
make_venv "$venv" tests/python/requirements.txt
export PATH=$venv/bin:$PATH

mkdir -p target/python/stubs
python -m grpc_tools.protoc -I proto/api --python_out target/python/stubs --pyi_out target/python/stubs \
    proto/api/ca2ad/v1/*.proto
python client/python/hatch_build.py
export PYTHONPATH=$PWD/client/python/src
