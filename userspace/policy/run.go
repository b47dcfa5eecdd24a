package policy

import "time"

// Run holds the flags of `weir run`. A key's flag has hyphens for its underscores, and its environment variable is
// WEIR_ and the key in capitals.
type Run struct {
	Listen        string   `yaml:"listen" doc:"The proxy's address: HOST:PORT, unix:PATH or systemd:NAME."`
	Upstream      string   `yaml:"upstream" doc:"The API behind the proxy: http://, https://, h2c:// or unix:PATH."`
	UpstreamCA    Path     `yaml:"upstream_ca" doc:"A PEM file of the authorities that sign https upstreams; the system's if absent."`
	TLSCert       Path     `yaml:"tls_cert" doc:"A PEM certificate chain for the proxy and the webhook, reloaded when it changes."`
	TLSKey        Path     `yaml:"tls_key" doc:"The certificate's PEM key."`
	ProxyProtocol bool     `yaml:"proxy_protocol" doc:"Trusted proxies begin their connections to the proxy with a PROXY header."`
	CheckListen   string   `yaml:"check_listen" doc:"The address of the check endpoint, for front proxies."`
	EnvoyListen   string   `yaml:"envoy_listen" doc:"The address of Envoy's gRPC ext_authz service."`
	WebhookListen string   `yaml:"webhook_listen" doc:"The address of the Kubernetes admission webhook."`
	Admin         string   `yaml:"admin" doc:"The address of metrics, health and the dashboard."`
	Interface     []string `yaml:"interface" doc:"A network interface to guard with XDP; may be repeated."`
	XDPMode       string   `yaml:"xdp_mode" oneof:"auto,native,generic" doc:"How XDP attaches: auto, native or generic."`
	PinDir        Path     `yaml:"pin_dir" doc:"A folder on a BPF file system for the guard's pins."`
	Shadow        bool     `yaml:"shadow" doc:"Refuse and drop nothing; report what would have been."`
	StateDir      Path     `yaml:"state_dir" doc:"Where usage, penalties and tokens are kept."`
	Store         string   `yaml:"store" doc:"A Valkey or Redis URL, to share state with other nodes."`
	DecisionLog   Path     `yaml:"decision_log" doc:"A file that gets every decision, in a form that weir replay reads."`
	LogFormat     string   `yaml:"log_format" oneof:"text,json" doc:"The form of the agent's log: text or json."`
}

func (r *Run) setDefaults() { *r = Run{XDPMode: "auto", LogFormat: "text"} }

// Server bounds what clients can tie up.
type Server struct {
	MaxHeader             Size     `yaml:"max_header" min:"4096" max:"1048576" doc:"A request's line and headers."`
	MaxBody               Size     `yaml:"max_body" min:"1" doc:"A request's body."`
	MaxConnections        int64    `yaml:"max_connections" min:"1" doc:"Open connections in all."`
	MaxAddressConnections int64    `yaml:"max_address_connections" min:"1" doc:"Open connections of one address; proxies and allowed addresses are exempt."`
	MaxInFlight           int64    `yaml:"max_in_flight" min:"1" doc:"Requests that wait for one upstream at once."`
	HeaderTimeout         Duration `yaml:"header_timeout" doc:"For a client to send its headers."`
	StallTimeout          Duration `yaml:"stall_timeout" doc:"For a client to send, or take, the next part of a body."`
	IdleTimeout           Duration `yaml:"idle_timeout" doc:"Between the requests of a connection."`
	ConnectTimeout        Duration `yaml:"connect_timeout" doc:"For an upstream to accept a connection."`
	UpstreamTimeout       Duration `yaml:"upstream_timeout" doc:"For an upstream to begin its reply."`
	StopTimeout           Duration `yaml:"stop_timeout" doc:"For requests in flight to finish when weir stops."`
}

func (s *Server) setDefaults() {
	*s = Server{
		MaxHeader: 32 << 10, MaxBody: 100 << 20, MaxConnections: 20_000, MaxAddressConnections: 1024, MaxInFlight: 4096,
		HeaderTimeout: Duration(10 * time.Second), StallTimeout: Duration(30 * time.Second), IdleTimeout: Duration(2 * time.Minute),
		ConnectTimeout: Duration(5 * time.Second), UpstreamTimeout: Duration(time.Minute), StopTimeout: Duration(30 * time.Second),
	}
}
