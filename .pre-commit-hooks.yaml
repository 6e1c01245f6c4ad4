- id: npugate-check
  name: npugate check
  description: Judges requests for Ascend NPUs and AMD GPUs in Kubernetes manifests
  entry: npugate check --skip-other-files
  language: python
  types_or: [yaml, json]
  # Helm's templates are not YAML until they are rendered.
  exclude: (^|/)templates/
