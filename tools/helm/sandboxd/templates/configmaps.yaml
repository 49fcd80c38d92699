{{- $config := deepCopy .Values.config }}
{{- $_ := set $config "gateways" (append ($config.gateways | default list) 901) }}
{{- if .Values.gpus.enabled }}
{{- $_ := set $config "cdi_dirs" .Values.gpus.cdiDirs }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
data:
  sandboxd.json: {{ toJson $config | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policies
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
data:
  {{- range $name, $policy := .Values.policies }}
  {{- if $policy }}
  {{ $name }}.json: {{ kindIs "string" $policy | ternary $policy (toJson $policy) | quote }}
  {{- end }}
  {{- end }}
