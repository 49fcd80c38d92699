{{- $hostPaths := .Values.daemon.hostPaths }}
{{- $cdiDirs := list }}
{{- if .Values.gpus.enabled }}
{{- $cdiDirs = .Values.gpus.cdiDirs }}
{{- $hostPaths = concat $hostPaths $cdiDirs .Values.gpus.driverPaths | uniq }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "sandboxd.selector" . | nindent 6 }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels: {{- include "sandboxd.labels" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: daemon
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      # The gateway's pause and its 30 s, then the daemon's drain_s, and time to save sessions.
      terminationGracePeriodSeconds: {{ add 5 30 (.Values.config.drain_s | default 30 | ceil) 15 }}
      initContainers:
        # A sidecar, so it is serving before its clients start, and is stopped after they have ended.
        - name: daemon
          restartPolicy: Always
          {{- include "sandboxd.image" . | nindent 10 }}
          command: [sandboxd-entrypoint, --config, /etc/sandboxd/config/sandboxd.json]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{- toYaml .Values.daemon.resources | nindent 12 }}
          # The first start on a node imports the cell images.
          startupProbe:
            exec: {command: [sbx, stats]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 450
          livenessProbe:
            exec: {command: [sbx, stats]}
            periodSeconds: 20
            timeoutSeconds: 20
          volumeMounts:
            - {name: socket, mountPath: /run/sandboxd}
            - {name: state, mountPath: /var/lib/sandboxd}
            - {name: scratch, mountPath: /var/tmp}
            - {name: config, mountPath: /etc/sandboxd/config, readOnly: true}
            - {name: policies, mountPath: /etc/sandboxd/policies, readOnly: true}
            {{- if .Values.daemon.keysSecret }}
            - {name: keys, mountPath: /etc/sandboxd/keys, readOnly: true}
            {{- end }}
            {{- range $index, $path := $hostPaths }}
            - {name: host-{{ $index }}, mountPath: {{ quote $path }}, readOnly: true}
            {{- end }}
      containers:
        - name: gateway
          {{- include "sandboxd.image" . | nindent 10 }}
          command: [sbx, serve]
          args:
            - --listen=0.0.0.0:8443
            - --websocket
            - --tokens=/etc/sandboxd/tokens/tokens.json
            - --tls-cert=/etc/sandboxd/tls/tls.crt
            - --tls-key=/etc/sandboxd/tls/tls.key
            - --policy={{ .Values.gateway.policy }}
            - --buffer-mib={{ int .Values.gateway.bufferMib }}
          {{- include "sandboxd.unprivileged" 901 | nindent 10 }}
          resources: {{- toYaml .Values.gateway.resources | nindent 12 }}
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz, which also fails while the daemon is paused.
          livenessProbe:
            httpGet: {path: /openapi.json, port: https, scheme: HTTPS}
            periodSeconds: 20
            timeoutSeconds: 20
          # Until the Services have stopped sending it new connections.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: socket, mountPath: /run/sandboxd, readOnly: true}
            - {name: tokens, mountPath: /etc/sandboxd/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/sandboxd/tls, readOnly: true}
        {{- if .Values.worker.enabled }}
        - name: worker
          {{- include "sandboxd.image" . | nindent 10 }}
          command: [sbx, worker, --nats, {{ required "set worker.natsUrl" .Values.worker.natsUrl | quote }}]
          args: {{ toJson (toStrings .Values.worker.args) }}
          {{- include "sandboxd.unprivileged" 902 | nindent 10 }}
          resources: {{- toYaml .Values.worker.resources | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /run/sandboxd, readOnly: true}
            {{- if .Values.worker.natsSecret }}
            - {name: nats, mountPath: /etc/sandboxd/nats, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - {name: state, hostPath: {path: {{ quote .Values.daemon.statePath }}, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
        - {name: policies, configMap: {name: {{ .Release.Name }}-policies}}
        - {name: tokens, secret: {secretName: {{ quote .Values.gateway.tokensSecret }}}}
        - {name: tls, secret: {secretName: {{ quote .Values.gateway.tlsSecret }}}}
        {{- with .Values.daemon.keysSecret }}
        # Mode 0600. The daemon refuses a private key that others can read.
        - {name: keys, secret: {secretName: {{ quote . }}, defaultMode: 384}}
        {{- end }}
        {{- if and .Values.worker.enabled .Values.worker.natsSecret }}
        - {name: nats, secret: {secretName: {{ quote .Values.worker.natsSecret }}}}
        {{- end }}
        {{- range $index, $path := $hostPaths }}
        - name: host-{{ $index }}
          hostPath: {path: {{ quote $path }}, type: {{ has $path $cdiDirs | ternary "DirectoryOrCreate" "" | quote }}}
        {{- end }}
