#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat << 'EOF'
Usage:
  ./run.sh demo                  Start Triton with the demo voice, write demo.wav through it, and stop.
  ./run.sh test [PYTEST ARGS]    Run the tests.
  ./run.sh test-agents [ARGS]    Test the samples in examples/ with Pipecat and LiveKit, which go in .venv-agents.
                                 AGENTS_PYTHON may name a Python that has them already.
  ./run.sh START STOP [MODEL]    Run upstream's stages. MODEL is F5TTS_v1_Base unless given.
                                 It may be any that --model takes, such as Fun-CosyVoice3-0.5B-2512.

Stages:
  0  download the model            5  benchmark the server over gRPC
  1  convert it, build the engine  6  send one HTTP request
  2  build the vocoder             7  benchmark the engine offline
  3  write a model repository      8  benchmark plain PyTorch offline
  4  serve

Each command sets up .venv first. Stages write under build/, and read the F5SERVE_* variables.
EOF
}

root=$(cd "$(dirname "$0")" && pwd)
server=

# The server's image has f5serve installed already, beside its own PyTorch.
set_up() {
    if [[ -z ${F5SERVE_NO_VENV:-} ]]; then
        bash "$root/scripts/setup_env.sh" "$1"
        PATH=$root/.venv/bin:$PATH
    fi
}

# Runs `f5serve serve` in the background, and returns once it is ready.
start_server() {
    local line
    exec 3< <(exec f5serve serve "$@")
    server=$!
    trap stop_server EXIT
    while read -r line <&3; do
        echo "$line"
        if [[ $line == Ready* ]]; then
            cat <&3 &
            return
        fi
    done
    return 1
}

stop_server() {
    if [[ -n $server ]] && kill "$server" 2> /dev/null; then
        while kill -0 "$server" 2> /dev/null; do sleep 0.1; done
    fi
    server=
}

free_ports() {
    python3 -c 'import socket; print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]))'
}

demo() {
    local http grpc metrics
    set_up server
    read -r http grpc metrics < <(free_ports)
    start_server --model demo --engine torch --no-gateway --host 127.0.0.1 \
        --http-port "$http" --grpc-port "$grpc" --metrics-port "$metrics"
    f5serve say "Hello. This is the little demo voice, and the server is working." \
        --server "127.0.0.1:$grpc" --seed 1 --output demo.wav
}

# Pipecat and LiveKit take 700 MB, so they get a venv of their own.
set_up_agents() {
    local venv=$root/.venv-agents requirements=$root/tests/agents/requirements.txt
    if ! cmp -s "$requirements" "$venv/installed.txt"; then
        echo "==> Installing Pipecat and LiveKit into .venv-agents. This takes a few minutes, once" >&2
        python3 -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$requirements"
        cp "$requirements" "$venv/installed.txt"
    fi
    export AGENTS_PYTHON=$venv/bin/python
}

run_stage() {
    case $1 in
    0) python3 "$root/scripts/prepare.py" download ;;
    1) python3 "$root/scripts/prepare.py" engine ;;
    2) python3 "$root/scripts/prepare.py" vocoder ;;
    3) f5serve build "$out/model_repo" ;;
    4) if ((stop == 4)); then exec f5serve serve; else start_server; fi ;;
    5)
        local test_set=(--huggingface-dataset "${DATASET:-yuekai/seed_tts}" --split-name "${SPLIT:-wenetspeech4tts}")
        if [[ -n ${MANIFEST:-} ]]; then
            test_set=(--manifest-path "$MANIFEST")
        fi
        python3 "$root/client_grpc.py" --server-port "${F5SERVE_GRPC_PORT:-8001}" --num-tasks "${NUM_TASKS:-1}" \
            --log-dir "$out/client_grpc" "${test_set[@]}"
        ;;
    6) python3 "$root/client_http.py" --server-url "localhost:${F5SERVE_HTTP_PORT:-8000}" --output-audio "$out/client_http.wav" ;;
    7) stop_server && f5serve bench engine --no-upstream ;;
    8) stop_server && F5SERVE_KERNELS=plain f5serve bench engine --engine torch ;;
    esac
}

stages() {
    local start=$1 stop=$2 stage out
    export F5SERVE_MODEL=${3:-${F5SERVE_MODEL:-F5TTS_v1_Base}} F5SERVE_ENGINE=${F5SERVE_ENGINE:-auto}
    out=$root/build/$(basename -- "$F5SERVE_MODEL")
    if ((stop == 8)); then set_up dev; elif ((stop >= 5)); then set_up bench; else set_up server; fi
    mkdir -p "$out"
    for ((stage = start; stage <= stop; stage++)); do
        echo "==> Stage $stage" >&2
        run_stage "$stage"
    done
}

if [[ $* == demo ]]; then
    demo
elif [[ ${1:-} == test ]]; then
    set_up dev
    cd "$root"
    exec python3 -m pytest "${@:2}"
elif [[ ${1:-} == test-agents ]]; then
    set_up dev
    [[ -n ${AGENTS_PYTHON:-} ]] || set_up_agents
    cd "$root"
    exec python3 -m pytest tests/agents "${@:2}"
elif [[ $# -le 3 && ${1:-} == [0-8] && ${2:-} == [0-8] && $1 -le $2 ]]; then
    stages "$@"
elif [[ $* =~ ^(-h|--help|help)$ ]]; then
    usage
else
    usage >&2
    exit 2
fi
