{{- if .Values.monitoring.podMonitors }}
{{- range $component, $port := dict "triton" "metrics" "gateway" "http" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "f5serve.metadata" (list $ $component) | nindent 2 }}
    {{- range $label, $value := $.Values.monitoring.podMonitorLabels }}
    {{ $label }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "f5serve.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ $port }}
      interval: 10s
      {{- if and (eq $component "gateway") $.Values.gateway.keysSecret }}
      authorization:
        credentials: { name: {{ $.Values.gateway.keysSecret }}, key: metrics }
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "f5serve.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  f5serve.json: {{ .Files.Get "dashboards/f5serve.json" | quote }}
{{- end }}
