{{- range $component := list "triton" "gateway" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "f5serve.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "f5serve.selector" (list $ $component) | nindent 6 }}
{{- end }}
