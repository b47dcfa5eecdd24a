# The launch throttling that AWS publishes for Fargate. ecs.yaml adds the buckets of ECS's other actions.
#
#   weir run --config configs/fargate.yaml --listen :8080 --upstream http://127.0.0.1:9000
#
# An organization is an AWS account. docs/fargate.md says what a call costs; docs/policy.md lists every key.
version: 1
dialect: aws # refusals are exceptions that the AWS SDKs recognise, and retry

identity:
  sigv4:
    # The access keys that may call, in the format of ~/.aws/credentials. Create it beside this file.
    credentials_file: fargate.credentials
    # regions: [eu-west-1, us-east-1] # without this, any of AWS's regions

# Each bucket starts full and refills continuously. A call's tasks are admitted together or not at all.
limits:
  runtask-calls: # RunTask calls that launch on Fargate
    by: [org, region]
    counts: runtask-calls
    charge: always # a call takes its token even when its launches are refused
    bucket: {max: 20, refill: 20/s}
  ondemand-launches: # on-demand tasks and EKS pods together
    by: [org, region]
    counts: ondemand-launches
    bucket: {max: 100, refill: 20/s}
  spot-launches:
    by: [org, region]
    counts: spot-launches
    bucket: {max: 100, refill: 20/s}

plans:
  eks-only: # what AWS gives an account that launches only pods, on some platform versions
    ondemand-launches: {max: 20}

# An access key that is not listed here is an account of its own. To group keys, or to raise an account's quota:
#
# organizations:
#   "111122223333":
#     overrides:
#       ondemand-launches: {max: 500, refill: 100/s} # a quota increase
#     projects:
#       default: {clients: [EXAMPLE-CI, EXAMPLE-CONSOLE]} # access key ids
#   "444455556666":
#     plan: eks-only

# A RunTask with no launch type and no strategy counts as on-demand, unless its cluster's default is stated here:
#
# ecs:
#   clusters:
#     batch:
#       default_strategy:
#         - {provider: FARGATE, base: 2, weight: 1}
#         - {provider: FARGATE_SPOT, weight: 3}

# The Kubernetes API servers that may call --webhook-listen. If weir sees only pods, remove `identity` above.
#
# kubernetes:
#   client_ca: clusters-ca.pem
#   clusters:
#     production: {account: "111122223333", region: eu-west-1, common_name: production-apiserver}
