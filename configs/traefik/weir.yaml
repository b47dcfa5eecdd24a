# Traefik 3.3 or later asks weir about each request. This is a dynamic configuration. Run:
#
#   weir run --config POLICY --check-listen 127.0.0.1:8081 --listen 127.0.0.1:8080 --upstream http://127.0.0.1:9000
#
# The policy needs `addresses: {trusted_proxies: [127.0.0.1]}`, or all token requests count as Traefik's own.
#
# While weir is down: requests get 500. forwardAuth has no other way, so to admit them unchecked, swap the lines marked
# "down:": requests then go through weir's proxy while it is healthy, and straight to the API while it is not. The token
# route gets 502 or 503 either way, since weir would not know a token that was issued without it.
http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [weir-strip, weir-check] # down: refuse
      service: api # down: refuse
      # middlewares: [weir-strip] # down: admit
      # service: weir-or-api # down: admit
    # weir must see the reply to learn a token, and answers the policy's usage_route itself.
    through-weir:
      rule: Path(`/oauth/token`) || Path(`/usage`)
      middlewares: [weir-strip]
      service: weir

  middlewares:
    # A CDN passes on whatever of these its client sent. With identity.header, set its headers in a middleware after
    # this one, from what Traefik has verified.
    weir-strip:
      headers:
        customRequestHeaders:
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
          X-Weir-Client: ""
          X-Weir-Org: ""
          X-Weir-Project: ""
          X-Weir-Plan: ""
    weir-check:
      forwardAuth:
        address: http://127.0.0.1:8081/check
        trustForwardHeader: true # the entry point has removed those of untrusted peers
        authResponseHeadersRegex: (?i)^X[-_]Weir[-_]
        maxResponseBodySize: 1048576
        # forwardBody: true # for sigv4 and RunTask
        # maxBodySize: 1048576 # for sigv4 and RunTask

  services:
    api:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:9000"}]
    weir:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8080"}]
        # healthCheck: {port: 8081, path: /healthz, interval: 1s, timeout: 5s} # down: admit
    # weir-or-api: {failover: {service: weir, fallback: api}} # down: admit
