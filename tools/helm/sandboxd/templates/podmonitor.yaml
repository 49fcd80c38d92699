{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "sandboxd.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "sandboxd.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      authorization:
        credentials: {name: {{ quote .Values.podMonitor.secret }}, key: token}
      tlsConfig:
        serverName: {{ .Release.Name }}.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote .Values.podMonitor.secret }}, key: ca.crt}
{{- end }}
