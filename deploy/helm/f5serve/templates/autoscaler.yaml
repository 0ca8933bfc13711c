{{- if .Values.autoscaling.enabled }}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "f5serve.metadata" (list $ "triton") | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "f5serve.name" . }}-triton
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        {{- with .Values.autoscaling.loadPercent }}
        metric: { name: f5serve_load }
        target:
          type: AverageValue
          averageValue: {{ printf "%dm" (mul . 10) | quote }}
        {{- else }}
        metric: { name: f5serve_queue_depth }
        target:
          type: AverageValue
          averageValue: {{ .Values.autoscaling.queueDepth | quote }}
        {{- end }}
  # A pod takes minutes to start, so pods are given back slowly.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
{{- end }}
