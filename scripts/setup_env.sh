#!/usr/bin/env bash
# Make .venv hold f5serve with one extra: setup_env.sh server | bench | dev
# It does nothing if that is already so. PYTHON names the interpreter to make .venv from.
set -euo pipefail
cd "$(dirname "$0")/.."

extra=${1:?name an extra: server, bench or dev}
gpu_torch=2.11.0 # the release that the CUDA engine has run on
cpu_torch=2.13.0
cpu_index=${TORCH_CPU_INDEX:-https://download.pytorch.org/whl/cpu}

say() { echo "==> $*" >&2; }
has() { command -v "$1" > /dev/null; }
holds() { .venv/bin/python -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"; }
install() { .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile "$@"; }

# Triton's wheel needs numpy 1, so Python 3.12 at most, and on Linux it loads Python as a shared library.
suitable() {
    "$1" - 2> /dev/null << 'EOF'
import ctypes.util, ensurepip, os, sys, sysconfig

name = "python%d.%d" % sys.version_info[:2]
folders = sysconfig.get_config_var("LIBDIR"), sys.base_prefix + "/lib"
shared = any(os.path.exists("%s/lib%s.so.1.0" % (folder, name)) for folder in folders) or ctypes.util.find_library(name)
sys.exit(not ((3, 10) <= sys.version_info[:2] <= (3, 12) and (shared or sys.platform != "linux")))
EOF
}

find_python() {
    local candidate
    for candidate in python3 python3.12 python3.11 python3.10 .python/bin/python3 \
        "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[0-2].*/bin/python3; do
        if suitable "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

fetch_python() {
    local conda uv=uv
    say "No suitable Python was found. Fetching Python 3.12 into .python"
    for conda in micromamba mamba conda; do
        if has "$conda"; then
            "$conda" create --quiet --yes --prefix "$PWD/.python" --override-channels --channel conda-forge python=3.12
            return
        fi
    done
    if ! has uv; then
        python3 -m pip install --quiet --target .python/uv uv || return
        uv=.python/uv/bin/uv
    fi
    UV_PYTHON_INSTALL_DIR=$PWD/.python UV_PYTHON_BIN_DIR=$PWD/.python/bin "$uv" python install 3.12 || return
    ln -sfn python3.12 .python/bin/python3
}

make_venv() {
    local python=${PYTHON:-}
    if [[ -z $python ]]; then
        python=$(find_python || { fetch_python >&2 && find_python; }) || true
    fi
    if ! suitable "$python"; then
        echo "f5serve needs Python 3.10 to 3.12 with venv and its shared library${PYTHON:+, which $PYTHON is not}." >&2
        echo "On Debian or Ubuntu: apt install python3-venv python3-dev. Or install uv or micromamba, and run this again." >&2
        exit 1
    fi
    say "Making .venv with $("$python" --version)"
    "$python" -m venv .venv
}

install_torch() {
    if nvidia-smi -L > /dev/null 2>&1; then
        say "Installing PyTorch for CUDA"
        install "torch==$gpu_torch" "numpy<2"
        return
    fi
    say "No GPU was found. Installing PyTorch for the CPU"
    # PyPI's build for Linux brings gigabytes of CUDA, so it is the last resort.
    install --no-deps "torch==$cpu_torch+cpu" 2> /dev/null ||
        install --no-deps --retries 1 --timeout 15 --index-url "$cpu_index" "torch==$cpu_torch+cpu" 2> /dev/null ||
        install --no-deps "torch==$cpu_torch"
}

install_test_references() {
    # The CUDA kernels are compiled and interpreted without a GPU too. Only CUDA builds of torch bring their compilers.
    if [[ $(uname) == Linux ]] && ! holds triton; then
        install triton==3.6.0 "cuda-bindings==13.0.*" "nvidia-cuda-nvrtc==13.0.*"
    fi
    install --no-deps --requirement tests/upstream-requirements.txt
    # torchaudio's libraries load beside one release of torch only, and upstream's mel needs none of them.
    if ! .venv/bin/python -c "import torchaudio" 2> /dev/null; then
        rm -f .venv/lib/python3*/site-packages/torchaudio/lib/*.so
    fi
}

stamp=$({ pwd && cat pyproject.toml tests/upstream-requirements.txt; } | cksum)
if grep -qsxF "$stamp" ".venv/stamp-$extra" .venv/stamp-dev && [[ -x .venv/bin/python ]]; then
    exit
fi

[[ -x .venv/bin/python && -x .venv/bin/pip ]] || { rm -rf .venv/stamp-* && make_venv; }
holds torch || install_torch
say "Installing f5serve with its $extra extra. This takes a few minutes, once"
install --editable ".[server,$extra]"
if [[ $extra == dev ]]; then
    install_test_references
fi
echo "$stamp" > ".venv/stamp-$extra"
