package jwtauth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	refreshEvery = 5 * time.Minute
	firstRetry   = time.Second
	slowestRetry = 15 * time.Second
	fetchTimeout = 10 * time.Second
	maxJWKSBytes = 1 << 20
	maxRedirects = 5

	// Anyone can send a token with an unknown key, so the fetches and the waiting that it causes are rationed.
	demandEvery = 5 * time.Second
	demandBurst = 2
	maxWaiters  = 256
	maxWait     = 2 * time.Second
)

// A fetcher keeps a JWKS fresh from one goroutine. A failed fetch changes nothing, so the last good keys stay.
type fetcher struct {
	url     string
	client  *http.Client
	log     *slog.Logger
	install func(jwks []byte) error

	demands *rate.Limiter
	wake    chan struct{}
	cancel  context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	current *attempt // the fetch that is under way or asked for, if any
}

type attempt struct {
	done    chan struct{}
	overdue time.Time // from then on nobody waits for it
	waiters int
}

func startFetcher(url string, transport http.RoundTripper, log *slog.Logger, install func([]byte) error) *fetcher {
	ctx, cancel := context.WithCancel(context.Background())
	f := &fetcher{
		url: url, log: log, install: install, cancel: cancel,
		client:  &http.Client{Transport: transport, Timeout: fetchTimeout, CheckRedirect: checkRedirect},
		demands: rate.NewLimiter(rate.Every(demandEvery), demandBurst),
		wake:    make(chan struct{}, 1),
		stopped: make(chan struct{}),
	}
	f.begin()
	go f.run(ctx)
	return f
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	if via[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("redirected away from https")
	}
	return checkURL(next.URL.String())
}

func (f *fetcher) run(ctx context.Context) {
	defer close(f.stopped)
	var retry time.Duration // 0 while all is well
	for {
		err := f.fetch(ctx)
		if ctx.Err() != nil {
			return
		}
		pause := refreshEvery
		if err != nil {
			if retry == 0 {
				f.log.Warn("cannot fetch the JWKS; keeping the keys last fetched, if any, and retrying", "error", err)
			}
			retry = min(max(2*retry, firstRetry), slowestRetry)
			pause = retry
		} else if retry != 0 {
			f.log.Info("fetched the JWKS again")
			retry = 0
		}
		f.finish()
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		case <-time.After(pause):
		}
		f.begin()
	}
}

func (f *fetcher) fetch(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/jwk-set+json, application/json")
	request.Close = true // the next fetch is minutes away
	response, err := f.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", request.URL.Redacted(), response.Status)
	}
	jwks, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxJWKSBytes))
	if err == nil {
		err = f.install(jwks)
	}
	if err != nil {
		return fmt.Errorf("reply from %s: %w", request.URL.Redacted(), err)
	}
	return nil
}

func newAttempt() *attempt {
	return &attempt{done: make(chan struct{}), overdue: time.Now().Add(maxWait)}
}

func (f *fetcher) begin() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current == nil {
		f.current = newAttempt()
	}
	select {
	case <-f.wake: // this fetch answers it
	default:
	}
}

func (f *fetcher) finish() {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.current.done)
	f.current = nil
}

// refresh joins the fetch under way, or starts one if the ration allows. It reports whether it left one unfinished.
func (f *fetcher) refresh() (pending bool) {
	f.mu.Lock()
	if f.current == nil && f.demands.Allow() {
		f.current = newAttempt()
		f.wake <- struct{}{}
	}
	f.mu.Unlock()
	return f.await()
}

// await waits a short while for the fetch under way, unless too many others do.
func (f *fetcher) await() (pending bool) {
	f.mu.Lock()
	current := f.current
	admitted := current != nil && current.waiters < maxWaiters
	if admitted {
		current.waiters++
	}
	f.mu.Unlock()
	if !admitted {
		return current != nil
	}
	select {
	case <-current.done:
		return false
	case <-f.stopped:
	case <-time.After(time.Until(current.overdue)):
	}
	return true
}

func (f *fetcher) stop() {
	f.cancel()
	<-f.stopped
}
