"""The part of Cartesia's API that voice agents use: many contexts on a socket, with text in and audio out."""
