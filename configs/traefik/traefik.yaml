# Traefik's static configuration for weir.yaml, which is in this folder. Run it here: traefik --configFile traefik.yaml
entryPoints:
  public:
    address: :80
    # List the same ranges in the policy's trusted_proxies.
    # forwardedHeaders: {trustedIPs: [203.0.113.0/24]} # behind a CDN

providers:
  file: {filename: weir.yaml}

global:
  checkNewVersion: false
  sendAnonymousUsage: false
