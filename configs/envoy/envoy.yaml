# Envoy asks weir about each request, over gRPC. Run:
#
#   weir run --config POLICY --envoy-listen 127.0.0.1:8082 --listen 127.0.0.1:8080 --upstream http://127.0.0.1:9000
#
# The policy needs `addresses: {trusted_proxies: [127.0.0.1]}`, or all token requests count as Envoy's own. Behind a CDN
# or a load balancer, add its ranges there.
#
# While weir is down: requests get 503. To admit them unchecked, swap the two lines marked "down:". The token route
# gets 503 either way, since weir would not know a token that was issued without it.
static_resources:
  listeners:
    - name: public
      address:
        socket_address: {address: 0.0.0.0, port_value: 80}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: public
                use_remote_address: true # appends the peer to X-Forwarded-For
                common_http_protocol_options: {headers_with_underscores_action: DROP_HEADER}
                # With identity.header, set its headers in a filter before ext_authz, from what Envoy has verified.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations:
                        - remove: x-weir-client
                        - remove: x-weir-org
                        - remove: x-weir-project
                        - remove: x-weir-plan
                http_filters:
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      grpc_service:
                        envoy_grpc: {cluster_name: weir_check}
                        timeout: 5s
                      encode_raw_headers: true
                      # For sigv4 and RunTask. Without those, remove it, and Envoy need not hold bodies back.
                      with_request_body: {max_request_bytes: 1048576, allow_partial_message: true, pack_as_bytes: true}
                      status_on_error: {code: ServiceUnavailable}
                      failure_mode_allow: false # down: refuse
                      # failure_mode_allow: true # down: admit
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        # weir must see the reply to learn a token. Its proxy decides, so the check is off.
                        - match: {path: /oauth/token}
                          route: {cluster: weir_proxy}
                          typed_per_filter_config:
                            envoy.filters.http.ext_authz:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              disabled: true
                        - match: {prefix: /}
                          route: {cluster: api}

  clusters:
    - name: api
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9000}}}
    - name: weir_proxy
      load_assignment:
        cluster_name: weir_proxy
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}
    - name: weir_check
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      health_checks:
        - {grpc_health_check: {}, interval: 1s, timeout: 5s, healthy_threshold: 1, unhealthy_threshold: 3}
      load_assignment:
        cluster_name: weir_check
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8082}}}
