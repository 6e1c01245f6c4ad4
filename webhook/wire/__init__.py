"""Kubernetes and HAMi formats, to and from the model."""
