{{- /* For jobs, each of which may go to any node; for sessions, which live on one; and to find each node. */}}
{{- range $suffix := list "" "-sessions" "-nodes" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}{{ $suffix }}
  labels: {{- include "sandboxd.labels" $ | nindent 4 }}
spec:
  selector: {{- include "sandboxd.selector" $ | nindent 4 }}
  ports:
    - {name: https, port: 8443, targetPort: https}
  {{- if eq $suffix "-sessions" }}
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: {timeoutSeconds: 86400}
  {{- else if eq $suffix "-nodes" }}
  clusterIP: None
  {{- end }}
{{- end }}
