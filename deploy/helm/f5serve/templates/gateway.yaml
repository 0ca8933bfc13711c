{{- $gateway := .Values.gateway }}
{{- $me := list $ "gateway" }}
{{- $name := include "f5serve.name" . }}
{{- $shared := eq $gateway.voices.accessMode "ReadWriteMany" }}
{{- if and (gt (int $gateway.replicas) 1) (not $shared) }}
{{- fail "Several gateways share one voice store: set gateway.voices.accessMode to ReadWriteMany" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "f5serve.metadata" $me | nindent 2 }}
spec:
  replicas: {{ $gateway.replicas }}
  # A new pod on another node could not mount an unshared volume while the old one runs.
  strategy:
    type: {{ ternary "RollingUpdate" "Recreate" $shared }}
  selector:
    matchLabels: {{- include "f5serve.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "f5serve.selector" $me | nindent 8 }}
    spec:
      {{- include "f5serve.pod" $me | nindent 6 }}
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 }
      containers:
        - name: gateway
          image: {{ $gateway.image | default .Values.triton.image | quote }}
          args: [f5serve, gateway]
          env:
            {{- $env := dict "F5SERVE_TRITON" (printf "%s-triton:8001" $name) "F5SERVE_GRACE" $gateway.drainSeconds "HOME" "/tmp" "HF_HOME" "/tmp/downloads" }}
            {{- include "f5serve.env" (mergeOverwrite $env $gateway.env) | trim | nindent 12 }}
            {{- with $gateway.keysSecret }}
            - name: F5SERVE_API_KEYS
              valueFrom:
                secretKeyRef: { name: {{ . }}, key: keys }
            - name: F5SERVE_METRICS_KEY
              valueFrom:
                secretKeyRef: { name: {{ . }}, key: metrics, optional: true }
            {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
          # Not /ready: while Triton is away, clients should get the gateway's 503 and Retry-After, not a refused connection.
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # keep accepting until the Service has stopped sending
              exec: { command: [sleep, "5"] }
          resources: {{ toJson $gateway.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: voices, mountPath: /voices }
      volumes:
        - name: voices
          persistentVolumeClaim:
            claimName: {{ $gateway.voices.existingClaim | default (printf "%s-voices" $name) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "f5serve.metadata" $me | nindent 2 }}
spec:
  type: {{ $gateway.serviceType }}
  selector: {{- include "f5serve.selector" $me | nindent 4 }}
  ports:
    - { name: http, port: 8080 }
{{- if not $gateway.voices.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "f5serve.metadata" (list $ "voices") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # users' voices cannot be made again
spec:
  accessModes: [{{ $gateway.voices.accessMode }}]
  {{- include "f5serve.storage" $gateway.voices | nindent 2 }}
{{- end }}
