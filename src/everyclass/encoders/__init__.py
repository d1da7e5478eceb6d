"""Frozen encoders: texts and images in, vectors out. torch is imported only to run one."""
