// Package envoy is the gRPC service that Envoy's ext_authz filter calls.
package envoy

import (
	"context"
	"io"
	"net"
	"time"

	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"weir/userspace/address"
	"weir/userspace/gate"
	"weir/userspace/listen"
)

const (
	maxMessage    = 4 << 20
	strangerBytes = 2 << 20
	maxStreams    = 1024 // of one connection
	// window is fixed, which spares each burst of calls the pings that would size it.
	window = 1 << 20
	// workers keep their grown stacks from call to call. Further calls get a goroutine each.
	workers = 128
	// lastWord is how long a watcher of health has to hear of a stop before its stream is ended.
	lastWord = 250 * time.Millisecond
)

// Server serves envoy.service.auth.v3.Authorization and grpc.health.v1.Health.
type Server struct {
	auth.UnimplementedAuthorizationServer
	gate    *gate.Gate
	counted func(reason string)
	server  *grpc.Server
	health  *health.Server

	watching   context.Context
	endWatches context.CancelFunc

	strangerWarning rate.Sometimes
}

// NewServer returns a server. counted hears of each failure, by a label fit for a metric. Its timeouts are those of the
// policy in force now.
func NewServer(admitting *gate.Gate, counted func(reason string)) *Server {
	s := &Server{gate: admitting, counted: counted, health: health.NewServer()}
	s.strangerWarning.Interval = time.Minute
	s.watching, s.endWatches = context.WithCancel(context.Background())
	bounds := admitting.Rules().Policy.Server
	s.server = grpc.NewServer(
		grpc.MaxRecvMsgSize(maxMessage), grpc.MaxConcurrentStreams(maxStreams), grpc.MaxHeaderListSize(uint32(bounds.MaxHeader)),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(4*window), grpc.NumStreamWorkers(workers),
		grpc.ConnectionTimeout(bounds.HeaderTimeout.Std()),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: bounds.IdleTimeout.Std(), Time: bounds.IdleTimeout.Std()}),
		// gRPC's default hangs up on an Envoy that pings more often than every five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.StreamInterceptor(s.endOnStop),
	)
	auth.RegisterAuthorizationServer(s.server, s)
	healthpb.RegisterHealthServer(s.server, s.health)
	s.health.SetServingStatus(auth.Authorization_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	return s
}

// Serve accepts connections until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	return s.server.Serve(wary{gate: s.gate, Listener: listen.ForFronts(listener, func() (address.List, int64) {
		rules := s.gate.Rules().Policy
		return rules.FrontProxies, rules.Server.MaxConnections
	}, func() { s.counted("envoy_too_many_connections") })})
}

// wary ends a stranger's connection after strangerBytes, since gRPC holds all of a call before Check can refuse it.
type wary struct {
	net.Listener
	gate *gate.Gate
}

func (w wary) Accept() (net.Conn, error) {
	conn, err := w.Listener.Accept()
	if err != nil || listen.IsFront(conn.RemoteAddr(), w.gate.Rules().Policy.FrontProxies) {
		return conn, err
	}
	return rationed{conn, io.LimitReader(conn, strangerBytes)}, nil
}

type rationed struct {
	net.Conn
	ration io.Reader
}

func (r rationed) Read(into []byte) (int, error) { return r.ration.Read(into) }

// Shutdown tells each Envoy to go away, and waits for checks in flight until ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.health.Shutdown()
	time.AfterFunc(lastWord, s.endWatches)
	isInTime := context.AfterFunc(ctx, s.server.Stop)
	if s.server.GracefulStop(); !isInTime() {
		return ctx.Err()
	}
	return nil
}

// endOnStop keeps a watch of health, which has no end of its own, from holding up a stop.
func (s *Server) endOnStop(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(s.watching, cancel)()
	return handle(service, endingStream{stream, ctx})
}

type endingStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (e endingStream) Context() context.Context { return e.ctx }
