# Not for kubectl: the credential by which weir knows this cluster, and so its account and region.
apiVersion: v1
kind: Config
users:
  - name: weir.example.com:9443 # the host and port of the url in webhook.yaml
    user:
      # The policy has its SHA-256, as kubernetes.clusters.NAME.token.
      tokenFile: /etc/kubernetes/weir/token
      # Or, for a cluster with a common_name in the policy:
      # client-certificate: /etc/kubernetes/weir/client.pem
      # client-key: /etc/kubernetes/weir/client-key.pem
