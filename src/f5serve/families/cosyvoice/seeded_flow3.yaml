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
