# For tenants who may be hostile. See docs/security.md.
admission:
  forbidOptOut: true
scheduler:
  anonymousStatus: true
certificates:
  # Then npugate has no right to change a webhook configuration. Without cert-manager, use the mode secret.
  mode: certManager
