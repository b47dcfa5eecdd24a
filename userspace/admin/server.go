package admin

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// stopPatience is short, as a pager on the end of a long list must not hold up a restart.
const stopPatience = 2 * time.Second

// Server serves the socket or the admin address.
type Server struct {
	http.Server
	open sync.RWMutex // held for reading by each request, and for good once the server has stopped
}

// NewServer returns a server of handler.
func NewServer(handler http.Handler) *Server {
	s := &Server{Server: http.Server{ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10}}
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.open.TryRLock() {
			panic(http.ErrAbortHandler)
		}
		defer s.open.RUnlock()
		handler.ServeHTTP(w, r)
	})
	return s
}

// Shutdown returns only when no request reads the store any more.
func (s *Server) Shutdown(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stopPatience)
	defer cancel()
	defer s.open.Lock()
	if s.Server.Shutdown(ctx) != nil {
		return s.Close()
	}
	return nil
}
