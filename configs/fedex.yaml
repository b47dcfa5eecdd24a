# The throttling that FedEx publishes in its quota and rate limit guide.
#
#   weir run --config configs/fedex.yaml --listen :8080 --upstream http://127.0.0.1:9000 --interface eth0
#
# It works as it is: each client that gets a token is a project and an organization of its own.
# docs/policy.md lists every key; docs/rules.md says what is decided.
version: 1
dialect: fedex # refusals have FedEx's error body and wording

identity:
  oauth: {} # learn each token's client from the token service's replies

# Counted per IPv4 address or IPv6 /64. A client that reuses its token for the hour never comes near these.
token_service:
  routes: [POST /oauth/token]
  thresholds:
    burst: {max: 14, per: 5s} # the 15th request, 3 a second for 5 seconds, violates
    average: {max: 119, per: 2m} # the 120th request, 1 a second for 2 minutes, violates
  penalty: 10m # of 403s, counted from the last violation
  penalty_covers: token # "all" refuses the address's API calls too

public: [GET /health] # no token needed, nothing charged

capabilities:
  track:
    - /track/v1/trackingnumbers
    - /track/v1/associatedshipments
    - /track/v1/notifications
    - /track/v1/referencenumbers
    - /track/v1/tcn
    - /track/v1/trackingdocuments
  address-validation: [/address/v1/addresses/resolve]
  rates: [/rate/v1/rates/quotes]
  ship:
    - /ship/v1/shipments/*
    - /ship/v1/openshipments/*
    - /ship/v1/endofday
    - /ship/v1/consolidations/*
    - /ship/v1/dghazshipments/*
  pickup: [/pickup/v1/pickups/*]
  locations: [/location/v1/locations]
  availability: [/availability/v1/*]
  postal-validation: [/country/v1/postal/validate]
  global-trade: [/globaltrade/v1/*]
  documents: [/documents/v1/*]
  registration: [/registration/v2/*]
  freight: [/rate/v1/freight/*, /ship/v1/freight/*, /pickup/v1/freight/*]

# A request is admitted only if every limit that applies has room. A refused one is charged to none.
limits:
  org-daily: # all of an organization's projects together; 500,000 is the guide's example
    by: [org]
    quota: {max: 500000, per: day} # days begin at 00:00 UTC
  track-daily: # Track is the one capability with a published quota
    by: [project]
    only: [track]
    quota: {max: 100000, per: day}
  project-rate: # over all APIs; the first request opens the window
    by: [project]
    window: {max: 1400, per: 10s}

addresses:
  allow: [] # never counted, penalised or blocked
  block: [] # refused, and dropped in XDP
  trusted_proxies: [] # list your load balancer here, or all clients will count as its address

# To group clients, or to change a tenant's figures:
#
# organizations:
#   acme:
#     overrides:
#       org-daily: {max: 2000000}
#     projects:
#       web: {clients: [acme-web, acme-web-next]}
#       batch:
#         clients: [acme-batch]
#         overrides:
#           track-daily: {max: 0} # this project does not have Track
