"""Threads and memory, which the stream model and Triton's flags must size alike."""

SAMPLE_BYTES = 4
STREAM_BUFFER_MB = 4_096  # 12 hours of audio at 24 kHz
SHARED_MEMORY_BYTES = 128 * 2**20  # for each Python model at first, and again each time that it runs out

TRITON_VARIABLES = {
    # By default glibc keeps most of a finished stream's memory, which would then count as audio that nobody has read.
    "MALLOC_MMAP_THRESHOLD_": str(256 * 2**10),
    # Room that each heap keeps for a clip and a reply, which would otherwise be mapped and faulted in for every call.
    "MALLOC_TOP_PAD_": str(2 * 2**20),
    # On a CPU, oneDNN and PyTorch's layer over it each keep kernels for 1,024 shapes. Nearly every batch is a new
    # shape, so they would fill over thousands of requests, and their entries would keep the heap from being reused.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
}

# A BLS call blocks a thread in the stream model and another in Triton, from its start until its audio is back.
MAX_STREAMS = 512
LIVE_CALLS = 128
BULK_CALLS = 32
SPARE_CALLS = 16  # for cancellations, and as many for sending replies

CALLS_A_STREAM = 32  # open at once; our streams send up to 8
VOCODER_CALLS = 16  # from clients, beside those of f5_tts

# In each model: what large requests may hold between them, and up to what size one is small.
INPUTS_MB, SMALL_INPUTS_MB = 1_024, 4
WHOLE_AUDIO_MB, SMALL_AUDIO_MB = 4_096, 8


def max_calls(max_queue: int) -> int:
    """Open at once in one model. Every request may be the gateway's, with 8 chunks in flight."""
    return 8 * max_queue + 2 * CALLS_A_STREAM


def waiting_calls(max_queue: int) -> int:
    """New ones, in Triton's own queue for f5_tts. A burst that the model has room for must fit."""
    return max_queue + 64


def waiting_cancellations(max_queue: int) -> int:
    """They are tiny, and a client may send one for every call that it has made."""
    return max_calls(max_queue) + 4_096


def max_streams(max_queue: int) -> int:
    return min(max_queue, MAX_STREAMS)


def triton_flags(max_queue: int) -> list[str]:
    """Every stream may be waiting on its first chunk. Sends share Triton's pool, and must still find a thread."""
    threads = max_streams(max_queue) + LIVE_CALLS + BULK_CALLS + 2 * SPARE_CALLS
    return [
        f"--backend-config=python,thread-pool-size={threads}",
        f"--backend-config=python,shm-default-byte-size={SHARED_MEMORY_BYTES}",
        f"--backend-config=python,shm-growth-byte-size={SHARED_MEMORY_BYTES}",
    ]
