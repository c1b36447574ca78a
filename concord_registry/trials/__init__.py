"""Trials: a protocol pins one version, and each subject gets one current assignment."""
