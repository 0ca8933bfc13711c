{{- $triton := .Values.triton }}
{{- $me := list $ "triton" }}
# A StatefulSet, so that a restarted pod finds the engines that it built.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "f5serve.metadata" $me | nindent 2 }}
spec:
  serviceName: {{ include "f5serve.name" . }}-triton
  podManagementPolicy: Parallel
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ $triton.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "f5serve.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "f5serve.selector" $me | nindent 8 }}
    spec:
      {{- include "f5serve.pod" $me | nindent 6 }}
      {{- with $triton.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      containers:
        - name: triton
          image: {{ required "Set triton.image to your build of Dockerfile.server" $triton.image | quote }}
          args: [f5serve, serve, --no-gateway]
          env:
            {{- $env := dict "F5SERVE_MODEL" .Values.model "F5SERVE_ENGINE" $triton.engine "F5SERVE_GRACE" $triton.drainSeconds }}
            {{- if dig "limits" "nvidia.com/gpu" 0 (default dict $triton.resources) | int }}
            {{- $_ := set $env "F5SERVE_DEVICE" "cuda" }}{{/* or a pod that cannot reach its GPU would turn ready on the CPU */}}
            {{- end }}
            {{- range $name, $value := pick $triton "steps" "cfgStrength" "sway" "speed" "overload" }}
            {{- if not (kindIs "invalid" $value) }}{{/* only null, since 0 is a value */}}
            {{- $_ := set $env (printf "F5SERVE_%s" (snakecase $name | upper)) $value }}
            {{- end }}
            {{- end }}
            {{- include "f5serve.env" (mergeOverwrite $env $triton.env) | trim | nindent 12 }}
          {{- with $triton.envSecret }}
          envFrom:
            - secretRef: { name: {{ . }} }
          {{- end }}
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          startupProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 5
            failureThreshold: {{ div $triton.startupSeconds 5 | max 1 }}
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $triton.resources }}
          securityContext:
            allowPrivilegeEscalation: false
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: shared-memory, mountPath: /dev/shm }
            {{- if $triton.modelsClaim }}
            - { name: models, mountPath: /models, readOnly: true }
            {{- end }}
      volumes:
        - name: shared-memory
          emptyDir: { medium: Memory, sizeLimit: 2Gi }
        {{- with $triton.modelsClaim }}
        - name: models
          persistentVolumeClaim: { claimName: {{ . }}, readOnly: true }
        {{- end }}
        {{- with $triton.cache.existingClaim }}
        - name: cache
          persistentVolumeClaim: { claimName: {{ . }} }
        {{- end }}
  {{- if not $triton.cache.existingClaim }}
  volumeClaimTemplates:
    - metadata: { name: cache }
      spec:
        accessModes: [ReadWriteOnce]
        {{- include "f5serve.storage" $triton.cache | nindent 8 }}
  {{- end }}
---
# Headless: the name resolves to every ready pod, and the gateway balances over them itself.
apiVersion: v1
kind: Service
metadata: {{- include "f5serve.metadata" $me | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "f5serve.selector" $me | nindent 4 }}
  ports:
    - { name: http, port: 8000 }
    - { name: grpc, port: 8001 }
    - { name: metrics, port: 8002 }
