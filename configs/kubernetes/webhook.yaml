# Has a cluster's API server ask weir before it creates a Fargate pod. Needs Kubernetes 1.28 or later.
# Set url and caBundle, give the API server its credential (webhook-admission.yaml), then: kubectl apply -f webhook.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: weir
webhooks:
  - name: fargate.weir.example.com
    clientConfig:
      url: https://weir.example.com:9443/pods # weir's --webhook-listen
      caBundle: "" # base64 of the PEM authority behind --tls-cert; empty for the API server's own roots
    admissionReviewVersions: [v1]
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    # Other pods never reach weir, so they do not depend on it.
    matchConditions:
      - name: runs-on-fargate
        expression: >-
          (has(object.spec.schedulerName) && object.spec.schedulerName == 'fargate-scheduler') ||
          (has(object.metadata.labels) && 'eks.amazonaws.com/fargate-profile' in object.metadata.labels)
    sideEffects: NoneOnDryRun # a review takes a token, unless it is a dry run
    failurePolicy: Fail # while weir is down no Fargate pod starts; Ignore admits them uncounted
    timeoutSeconds: 10
