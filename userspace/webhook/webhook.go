// Package webhook is a Kubernetes validating admission webhook that charges Fargate pods to their cluster's account.
package webhook

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/identity"
	"weir/userspace/listen"
)

const (
	// Path is where API servers post their reviews.
	Path = "/pods"
	// MaxReview is the size of the largest review. An API server takes objects of 3 MiB, and an update carries two.
	MaxReview = 8 << 20
	// longestCall is the highest timeoutSeconds that Kubernetes accepts.
	longestCall = 30 * time.Second
)

// Server answers admission reviews over TLS.
type Server struct {
	http.Server
	gate            *gate.Gate
	clusters        atomic.Pointer[Clusters]
	strangerWarning rate.Sometimes
}

type peerKey struct{}

// NewServer returns a server that shows the certificate of secure.
func NewServer(admitting *gate.Gate, clusters *Clusters, secure *tls.Config) *Server {
	s := &Server{gate: admitting}
	s.strangerWarning.Interval = time.Minute
	s.Use(clusters)
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+Path, s.admit)
	bounds := admitting.Rules().Policy.Server
	s.Server = http.Server{
		Handler: mux, TLSConfig: secure.Clone(), MaxHeaderBytes: int(bounds.MaxHeader),
		ReadHeaderTimeout: bounds.HeaderTimeout.Std(), ReadTimeout: longestCall, WriteTimeout: longestCall, IdleTimeout: bounds.IdleTimeout.Std(),
		ErrorLog: slog.NewLogLogger(admitting.Log.Handler(), slog.LevelDebug), // any stranger can fail a handshake
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			peer, _ := listen.Peer(conn.RemoteAddr())
			return context.WithValue(ctx, peerKey{}, peer)
		},
	}
	s.TLSConfig.ClientAuth = tls.RequestClientCert // Clusters verifies it
	return s
}

// Use lets clusters call from now on, and no others.
func (s *Server) Use(clusters *Clusters) { s.clusters.Store(clusters) }

// Serve accepts connections until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	return s.ServeTLS(&listen.Bounded{Listener: listener, Refused: func(bool) {}, Bounds: func(netip.Addr) (int64, int64) {
		bounds := &s.gate.Rules().Policy.Server
		return bounds.MaxConnections, bounds.MaxAddressConnections
	}}, "", "")
}

func (s *Server) admit(w http.ResponseWriter, r *http.Request) {
	caller := s.clusters.Load().caller(r)
	// The engine rules on strangers too, since shadow mode and `unauthenticated: pass` let them through.
	if caller == nil && s.decide(r, new(identity.Identity)) != nil {
		s.strangerWarning.Do(func() {
			s.gate.Log.Warn("a caller of the webhook is not one of kubernetes.clusters", "peer", r.RemoteAddr,
				"has_token", r.Header.Get("Authorization") != "", "has_certificate", len(r.TLS.PeerCertificates) > 0)
		})
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "weir needs the token or the client certificate, not both, of one of its kubernetes.clusters", http.StatusUnauthorized)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxReview))
	if errors.As(err, new(*http.MaxBytesError)) {
		http.Error(w, "the review is larger than 8 MiB", http.StatusRequestEntityTooLarge)
		return
	} else if err != nil {
		http.Error(w, "the review was cut short", http.StatusBadRequest)
		return
	}
	uid, launches, err := parseReview(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var refused *status
	if launches && caller != nil {
		refused = s.decide(r, caller)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review{ // fails only when the caller has gone
		APIVersion: reviewVersion, Kind: reviewKind, Response: &response{UID: uid, Allowed: refused == nil, Status: refused},
	})
}

func (s *Server) decide(r *http.Request, caller *identity.Identity) *status {
	ruling := gate.Ruling{
		Rules:   s.gate.Rules(),
		Request: engine.Request{Address: r.Context().Value(peerKey{}).(netip.Addr), Pod: true, Principal: caller.Principal, Region: caller.Region},
	}
	s.gate.Decide(ruling.Rules.Classify(&ruling.Request), &ruling)
	return refusal(&ruling)
}
