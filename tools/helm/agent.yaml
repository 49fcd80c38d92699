# An agent's pod, which passes the `restricted` Pod Security Standard. This one runs a job and a session with sbx.
# Yours needs the same label, variables and volume, and any of the clients.
apiVersion: v1
kind: Pod
metadata:
  name: agent
  labels:
    sandboxd/client: "true"
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10000
    runAsGroup: 10000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: agent
      image: registry.example.com/sandboxd:0.2.0
      command:
        - sh
        - -ec
        - |
          sbx run -c 'print("a job says", 6 * 7)'
          id=$(sbx session open)
          sbx session run "$id" -c 'x = 6 * 7'
          sbx session run "$id" -c 'print("a session says", x)'
          sbx session close "$id"
      env:
        - {name: SANDBOXD_SOCKET, value: "wss://sandboxd-sessions.sandboxd.svc:8443"}
        - {name: SANDBOXD_CA_FILE, value: /etc/sandboxd-client/ca.crt}
        - name: SANDBOXD_TOKEN
          valueFrom:
            secretKeyRef: {name: sandboxd-client, key: token}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: ca, mountPath: /etc/sandboxd-client, readOnly: true}
  volumes:
    - name: ca
      secret:
        secretName: sandboxd-client
        items: [{key: ca.crt, path: ca.crt}]
