"""The help of each flag that `f5serve bench` makes from a record's field."""

from f5serve.bench.settings import BUNDLED
from f5serve.cli import flags

HELP = flags.HELP | {
    "server_addr": "Triton's host, or HOST:PORT.",
    "server_port": "Triton's gRPC port.",
    "metrics_port": "Triton's metrics port, for time per stage. 8002 if the gRPC port is 8001.",
    "model_name": "The Triton model to call.",
    "streaming": "Stream through f5_tts_stream, and time the first audio.",
    "like_gateway": "Stream as the gateway does, with one call a chunk.",
    "timeout": "Seconds after which a request counts as failed.",
    "reference_audio": "The clip for a single request. A bundled one is used if left out.",
    "reference_text": "The words that the clip says.",
    "target_text": "What to say in a single request.",
    "manifest_path": "A file of utt|prompt_text|prompt_wav|gt_text lines, or a LibriSpeech-PC list.",
    "audio_root": "The folder that the manifest's paths start from, if not its own.",
    "workload": f"Bundled English text in the bundled voice: {', '.join(BUNDLED)}.",
    "huggingface_dataset": "A test set's name on the hub, or its local folder or Parquet file.",
    "split_name": "The test set's split.",
    "limit": "Use only this many entries, from the start.",
    "seed": "The seed of every request. If left out, 0 for a test set and random for a single request.",
    "num_tasks": "Tasks that send at the same time.",
    "batch_size": "Requests that each task sends at once.",
    "requests": "Requests in all, going round the entries again if need be. Each entry once if left out.",
    "seconds": "Keep sending for this long.",
    "warmup": "Requests sent first and left out of every figure. If left out, 1, or none for a single request.",
    "log_interval": "Show progress after this many requests a task.",
    "compute_wer": "Score word errors with Whisper, or character errors for Chinese.",
    "asr_model": "Whisper's name on the hub, or its folder.",
    "asr_language": "The language of the texts. If left out, --language, or else judged by script.",
    "speaker_model": "Score speaker similarity with resemblyzer, or with an x-vector model's hub name or folder.",
    "score_device": "Where the scoring models run: cpu, cuda or cuda:N.",
    "speed_tolerance": "Percent by which RTF, p50, p95 or the highest load may be worse.",
    "wer_tolerance": "Percentage points by which an error rate may rise.",
    "similarity_tolerance": "How far speaker similarity may fall.",
}
