{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "f5serve.metadata" (list $ "triton") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "f5serve.selector" (list $ "triton") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: http }, { port: grpc }]
      from:
        - podSelector:
            matchLabels: {{- include "f5serve.selector" (list $ "gateway") | nindent 14 }}
        {{- range .Values.networkPolicy.allowFrom }}
        - {{ toJson . }}
        {{- end }}
    - ports: [{ port: metrics }]
{{- end }}
