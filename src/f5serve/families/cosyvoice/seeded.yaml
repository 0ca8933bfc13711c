# A seeded model's cosyvoice3.yaml, once its sizes are filled in. It names upstream's classes, so that upstream loads it.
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
  version: cosyvoice3

feat_extractor: !name:matcha.utils.audio.mel_spectrogram
  sampling_rate: !ref <sample_rate>
  num_mels: 80
  n_fft: 1920
  win_size: 1920
  hop_size: 480
  fmin: 0
  fmax: null
  center: false

llm: !new:cosyvoice.llm.llm.CosyVoice3LM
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

flow: !new:cosyvoice.flow.flow.CausalMaskedDiffWithDiT
  vocab_size: 6561
  input_size: 80
  output_size: 80
  input_frame_rate: 25
  spk_embed_dim: !ref <spk_embed_dim>
  token_mel_ratio: !ref <token_mel_ratio>
  pre_lookahead_len: 3
  pre_lookahead_layer: !new:cosyvoice.transformer.upsample_encoder.PreLookaheadLayer
    in_channels: 80
    channels: $lookahead_dim
    pre_lookahead_len: 3
  decoder: !new:cosyvoice.flow.flow_matching.CausalConditionalCFM
    in_channels: 240
    spk_emb_dim: 80
    cfm_params: !new:omegaconf.DictConfig
      content:
        solver: euler
        t_scheduler: cosine
        training_cfg_rate: 0.2
        inference_cfg_rate: 0.7
    estimator: !new:cosyvoice.flow.DiT.dit.DiT
      dim: $dim
      depth: $depth
      heads: $heads
      dim_head: 64
      ff_mult: $ff_mult
      spk_dim: 80
      static_chunk_size: !ref <chunk_size> * <token_mel_ratio>

hift: !new:cosyvoice.hifigan.generator.CausalHiFTGenerator
  sampling_rate: !ref <sample_rate>
  base_channels: $base_channels
  upsample_rates: [8, 5, 3]
  upsample_kernel_sizes: [16, 11, 7]
  source_resblock_kernel_sizes: [7, 7, 11]
  source_resblock_dilation_sizes: [[1, 3, 5], [1, 3, 5], [1, 3, 5]]
  istft_params: {n_fft: 16, hop_len: 4}
  f0_predictor: !new:cosyvoice.hifigan.f0_predictor.CausalConvRNNF0Predictor
    cond_channels: $cond_channels
