"""Amphion's DiffWaveNetSVC: its configs, its checkpoints and its launch flags."""
