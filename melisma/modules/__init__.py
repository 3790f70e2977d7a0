"""Network layers that know nothing of training or files."""
