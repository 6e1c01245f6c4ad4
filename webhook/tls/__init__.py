"""Certificates: issuing, rotating and serving them."""
