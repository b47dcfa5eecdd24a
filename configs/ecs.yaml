# Fargate's launch throttling, as in fargate.yaml, and the buckets that AWS publishes for ECS's API as a whole.
#
#   weir run --config configs/ecs.yaml --listen :8080 --upstream http://127.0.0.1:9000
#
# An organization is an AWS account. docs/fargate.md says what a call costs; docs/policy.md lists every key.
version: 1
dialect: aws # refusals are exceptions that the AWS SDKs recognise, and retry

identity:
  sigv4:
    # The access keys that may call, in the format of ~/.aws/credentials. Create it beside this file.
    credentials_file: fargate.credentials
    # regions: [eu-west-1, us-east-1] # without this, any of AWS's regions

# Actions that share a bucket. An action that is not here meets no limit.
capabilities:
  cluster-modify:
    - action CreateCluster
    - action DeleteCluster
    - action PutClusterCapacityProviders
    - action UpdateCluster
    - action UpdateClusterSettings
  cluster-read:
    - action DescribeClusters
    - action ListClusters
  task-definition-modify:
    - action RegisterTaskDefinition
    - action DeregisterTaskDefinition
  task-definition-read:
    - action DescribeTaskDefinition
    - action ListTaskDefinitions
    - action ListTaskDefinitionFamilies
  resource-modify:
    - action RunTask
    - action StartTask
    - action StopTask
    - action ExecuteCommand
    - action PutAttributes
    - action DeleteAttributes
    - action DeregisterContainerInstance
    - action UpdateContainerAgent
    - action UpdateContainerInstancesState
  resource-read:
    - action DescribeTasks
    - action ListTasks
    - action DescribeContainerInstances
    - action ListContainerInstances
    - action ListAttributes
  service-modify:
    - action CreateService
    - action DeleteService
    - action UpdateService
  service-read:
    - action DescribeServices
    - action ListServices
  tag-modify:
    - action TagResource
    - action UntagResource

# Each bucket starts full and refills continuously. A call is admitted only if all that apply have room.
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

  # One token a call. A RunTask on Fargate takes one from resource-modify too.
  cluster-modify: {by: [org, region], only: [cluster-modify], bucket: {max: 20, refill: 1/s}}
  cluster-read: {by: [org, region], only: [cluster-read], bucket: {max: 50, refill: 20/s}}
  task-definition-modify: {by: [org, region], only: [task-definition-modify], bucket: {max: 20, refill: 1/s}}
  task-definition-read: {by: [org, region], only: [task-definition-read], bucket: {max: 50, refill: 20/s}}
  resource-modify: {by: [org, region], only: [resource-modify], bucket: {max: 100, refill: 40/s}}
  resource-read: {by: [org, region], only: [resource-read], bucket: {max: 100, refill: 20/s}}
  service-modify: {by: [org, region], only: [service-modify], bucket: {max: 50, refill: 5/s}}
  service-read: {by: [org, region], only: [service-read], bucket: {max: 100, refill: 20/s}}
  tag-modify: {by: [org, region], only: [tag-modify], bucket: {max: 20, refill: 10/s}}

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
