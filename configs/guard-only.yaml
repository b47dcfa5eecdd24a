# FedEx's per-address thresholds, enforced by XDP alone, for a token service that runs on this host with no proxy.
#
#   weir run --config configs/guard-only.yaml --interface eth0
#
# Change the ports and the route to yours. A request over a threshold has its connection reset and never reaches the
# server. docs/guard.md says what each counter sees, and what it cannot.
version: 1

token_service:
  routes: [POST /oauth/token]
  thresholds:
    burst: {max: 14, per: 5s}
    average: {max: 119, per: 2m}
  penalty: 10m

guard:
  ports:
    - {port: 8080, count: http} # plain HTTP/1: requests for the token route count, and other requests pass
    - {port: 9443, count: connections} # serves only tokens, under TLS or not: each connection that sends data counts
  on_penalty: answer # "drop" discards all that a penalised address sends to these ports

addresses:
  allow: [] # never counted or dropped: list your health checkers and load balancers here
  block: [] # dropped
