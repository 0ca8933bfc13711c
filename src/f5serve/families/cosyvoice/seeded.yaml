# A seeded model's config, once it is filled in and has its flow. It names upstream's classes, for upstream to load.
tokens_per_text_token: $ratio
sample_rate: 24000
spk_embed_dim: 192
token_mel_ratio: 2
chunk_size: 25
qwen_pretrain_path: ''
allowed_special: all

get_tokenizer: !name:cosyvoice.tokenizer.tokenizer.get_qwen_tokenizer
  token_path: !ref <qwen_pretrain_path>
  skip_special_tokens: true
  version: cosyvoice$version

feat_extractor: !name:matcha.utils.audio.mel_spectrogram
  sampling_rate: !ref <sample_rate>
  num_mels: 80
  n_fft: 1920
  win_size: 1920
  hop_size: 480
  fmin: 0
  fmax: $fmax
  center: false

llm: !new:cosyvoice.llm.llm.$lm
  llm_input_size: $lm_dim
  llm_output_size: $lm_dim
  speech_token_size: 6561
  llm: !new:cosyvoice.llm.llm.Qwen2Encoder
    pretrain_path: !ref <qwen_pretrain_path>
  sampling: !name:cosyvoice.utils.common.ras_sampling
    top_k: 25
    top_p: 0.8
    win_size: 10
    tau_r: 0.1

hift: !new:cosyvoice.hifigan.generator.${causal}HiFTGenerator
  sampling_rate: !ref <sample_rate>
  base_channels: $base_channels
  upsample_rates: [8, 5, 3]
  upsample_kernel_sizes: [16, 11, 7]
  source_resblock_kernel_sizes: [7, 7, 11]
  source_resblock_dilation_sizes: [[1, 3, 5], [1, 3, 5], [1, 3, 5]]
  istft_params: {n_fft: 16, hop_len: 4}
  f0_predictor: !new:cosyvoice.hifigan.f0_predictor.${causal}ConvRNNF0Predictor
    cond_channels: $cond_channels
