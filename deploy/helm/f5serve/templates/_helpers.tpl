{{/* Short enough that a StatefulSet's pod labels stay within 63 characters. */}}
{{- define "f5serve.name" -}}
{{- ternary .Release.Name (printf "%s-f5serve" .Release.Name) (contains "f5serve" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{/* The rest take (list $ COMPONENT). */}}
{{- define "f5serve.selector" -}}
app.kubernetes.io/name: f5serve
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "f5serve.metadata" -}}
name: {{ include "f5serve.name" (first .) }}-{{ last . }}
labels:
  {{- include "f5serve.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* What the pods of both components share. */}}
{{- define "f5serve.pod" -}}
{{- $values := get (first .).Values (last .) -}}
# Kubernetes would otherwise set F5SERVE_GATEWAY_PORT to a URL, after the Service's name.
enableServiceLinks: false
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ add $values.drainSeconds 20 }}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- end -}}

{{/* A map of variables as a container's list. Numbers go through JSON, which keeps 1000000 from becoming 1e+06. */}}
{{- define "f5serve.env" -}}
{{- range $name, $value := . }}
- name: {{ $name }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end -}}

{{/* A claim's size and class. */}}
{{- define "f5serve.storage" -}}
resources:
  requests:
    storage: {{ .size }}
{{- with .storageClass }}
storageClassName: {{ . }}
{{- end }}
{{- end -}}
