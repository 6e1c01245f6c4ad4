"""Answers kube-scheduler, and sees each decision through."""
