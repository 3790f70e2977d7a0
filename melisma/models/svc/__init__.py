"""The diffusion model that turns features into a mel spectrogram."""
