"""Speech recognition: lyrics, CTC decoding, recognisers and error rates."""
