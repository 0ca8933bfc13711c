"""What HiFT and BigVGAN share: upsampling convolutions, and residual blocks of Snakes and dilated convolutions."""
