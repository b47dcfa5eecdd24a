# weir on each node labelled weir=edge: its proxy on the node's port 8080, behind the XDP guard. Set the image, the
# interface and the upstream below, then:
#
#   kubectl create namespace weir
#   kubectl label namespace weir pod-security.kubernetes.io/enforce=privileged
#   kubectl -n weir create configmap weir --from-file=policy.yaml=configs/fedex.yaml
#   kubectl apply -f configs/kubernetes/daemonset.yaml
#
# A change to the ConfigMap is reloaded. Each node counts on its own, and knows only the tokens that it saw issued, unless
# the Secret below names a store. The guard outlives the pod: to take it off, run `weir unload` on the node.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: weir, namespace: weir}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir}
    spec:
      nodeSelector: {weir: edge}
      hostNetwork: true # XDP guards the node's own interface
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service's variables could pass for WEIR_ settings
      terminationGracePeriodSeconds: 40 # above server.stop_timeout
      containers:
        - name: weir
          image: registry.example.com/weir:latest
          args:
            - run
            - --config=/etc/weir/policy.yaml
            - --listen=:8080
            - --upstream=http://api.default.svc:9000
            - --interface=eth0
            - --pin-dir=/bpf/weir
            - --admin=127.0.0.1:9090
            - --log-format=json
          env:
            - name: WEIR_STORE
              valueFrom:
                secretKeyRef: {name: weir, key: store, optional: true}
          securityContext:
            runAsUser: 0 # Kubernetes gives added capabilities to no other user
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [BPF, NET_ADMIN, PERFMON]}
            seccompProfile: {type: RuntimeDefault}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9090, path: /readyz}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9090, path: /healthz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          volumeMounts:
            - {name: policy, mountPath: /etc/weir, readOnly: true}
            - {name: state, mountPath: /var/lib/weir}
            - {name: pins, mountPath: /bpf} # AppArmor's default profile forbids writes under /sys/fs
      volumes:
        - {name: policy, configMap: {name: weir}}
        - {name: state, hostPath: {path: /var/lib/weir, type: DirectoryOrCreate}}
        - {name: pins, hostPath: {path: /sys/fs/bpf, type: Directory}}
