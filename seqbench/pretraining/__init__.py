"""Pretraining: the corpus, the three objectives, and the transfer of pretrained weights to a task's model."""
