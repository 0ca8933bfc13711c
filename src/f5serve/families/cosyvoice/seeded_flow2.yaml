flow: !new:cosyvoice.flow.flow.CausalMaskedDiffWithXvec
  vocab_size: 6561
  input_size: $encoder_dim
  output_size: 80
  input_frame_rate: 25
  spk_embed_dim: !ref <spk_embed_dim>
  token_mel_ratio: !ref <token_mel_ratio>
  pre_lookahead_len: 3
  encoder: !new:cosyvoice.transformer.upsample_encoder.UpsampleConformerEncoder
    input_size: $encoder_dim
    output_size: $encoder_dim
    num_blocks: $encoder_depth
    attention_heads: $encoder_heads
    linear_units: $encoder_ff_dim
    static_chunk_size: !ref <chunk_size>
    input_layer: linear
    pos_enc_layer_type: rel_pos_espnet
    macaron_style: false
    use_cnn_module: false
  decoder: !new:cosyvoice.flow.flow_matching.CausalConditionalCFM
    in_channels: 240
    spk_emb_dim: 80
    cfm_params: !new:omegaconf.DictConfig
      content:
        solver: euler
        t_scheduler: cosine
        training_cfg_rate: 0.2
        inference_cfg_rate: 0.7
    estimator: !new:cosyvoice.flow.decoder.CausalConditionalDecoder
      in_channels: 320
      out_channels: 80
      channels: [$unet_dim]
      num_mid_blocks: $unet_middle
      n_blocks: $unet_depth
      num_heads: $unet_heads
      attention_head_dim: 64
      act_fn: gelu
      static_chunk_size: !ref <chunk_size> * <token_mel_ratio>
