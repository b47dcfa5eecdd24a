package jwtauth

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var oldKey, newKey = byEdDSA("old", 1), byEdDSA("new", 2)

// A provider serves a JWKS without a network, so that tests can run on synctest's clock.
type provider struct {
	handler atomic.Value
	fetches atomic.Int64
}

func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	p.fetches.Add(1)
	reply := httptest.NewRecorder()
	p.handler.Load().(http.HandlerFunc)(reply, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return reply.Result(), nil
}

func serving(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

var hanging http.HandlerFunc = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

var outages = map[string]http.HandlerFunc{
	"hanging":     hanging,
	"not found":   http.NotFound,
	"a web page":  serving("<html>"),
	"no keys":     serving(`{"keys":[]}`),
	"a huge body": serving(jwksOf(newKey) + strings.Repeat(" ", maxJWKSBytes)),
	"redirect to http": func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Scheme == "https" {
			http.Redirect(w, r, "http://127.0.0.1/keys", http.StatusFound)
			return
		}
		serving(jwksOf(newKey))(w, r)
	},
}

func follow(t *testing.T, first http.HandlerFunc, story func(*testing.T, *provider, *Verifier)) {
	synctest.Test(t, func(t *testing.T) {
		p := new(provider)
		p.handler.Store(first)
		v := must(newVerifier(Config{JWKSURL: "https://idp.test/keys", Issuer: "idp", Audience: "api"}, quiet, p))
		defer v.Close()
		story(t, p, v)
	})
}

func TestANewKeyWorksAtOnceAndAWithdrawnOneStops(t *testing.T) {
	follow(t, serving(jwksOf(oldKey)), func(t *testing.T, p *provider, v *Verifier) {
		expect(t, v, "old key", oldKey.sign(nil), nil)
		p.handler.Store(serving(jwksOf(oldKey, newKey)))
		expect(t, v, "new key", newKey.sign(nil), nil)
		if cached := v.ring.Load().verified.Len(); cached != 2 {
			t.Errorf("adding a key left %d tokens cached", cached)
		}
		p.handler.Store(serving(jwksOf(newKey)))
		time.Sleep(refreshEvery + time.Second)
		expect(t, v, "cached token of a withdrawn key", oldKey.sign(nil), errUnknownKey)
		p.handler.Store(serving(jwksOf(byEdDSA("new", 3))))
		expect(t, v, "another key under the same id", byEdDSA("new", 3).sign(nil), nil)
		expect(t, v, "the key that it replaced", newKey.sign(nil), errSignature)
	})
}

func TestConcurrentRequestsShareOneFetch(t *testing.T) {
	follow(t, serving(jwksOf(oldKey)), func(t *testing.T, p *provider, v *Verifier) {
		p.handler.Store(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			serving(jwksOf(newKey))(w, r)
		}))
		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() { expect(t, v, "new key", newKey.sign(nil), nil) })
		}
		requests.Wait()
		if n := p.fetches.Load(); n != 2 {
			t.Errorf("%d fetches, want the first and one more", n)
		}
	})
}

func TestInventedKeyIDsCauseFewFetches(t *testing.T) {
	follow(t, serving(jwksOf(oldKey)), func(t *testing.T, p *provider, v *Verifier) {
		for i := range 600 {
			expect(t, v, "invented id", byEdDSA(strconv.Itoa(i), 9).sign(nil), errUnknownKey)
			time.Sleep(100 * time.Millisecond)
		}
		if n := p.fetches.Load(); n > 1+demandBurst+int64(time.Minute/demandEvery) {
			t.Errorf("%d fetches in a minute", n)
		}
	})
}

func TestRequestsDoNotPileUpBehindAHangingProvider(t *testing.T) {
	follow(t, serving(jwksOf(oldKey)), func(t *testing.T, p *provider, v *Verifier) {
		p.handler.Store(hanging)
		var waiting atomic.Int64
		token, start := newKey.sign(nil), time.Now()
		for range 3 * maxWaiters {
			waiting.Add(1)
			go func() {
				defer waiting.Add(-1)
				expect(t, v, "unknown key", token, ErrNoKeys)
			}()
		}
		synctest.Wait()
		expect(t, v, "known key", oldKey.sign(nil), nil)
		if waiting.Load() != maxWaiters || time.Since(start) != 0 {
			t.Errorf("%d wait, and a known key took %v", waiting.Load(), time.Since(start))
		}
		time.Sleep(maxWait)
		synctest.Wait()
		if waiting.Load() != 0 {
			t.Errorf("%d still wait", waiting.Load())
		}
	})
}

func TestTheLastGoodKeysOutlastAnOutage(t *testing.T) {
	for name, outage := range outages {
		follow(t, serving(jwksOf(oldKey)), func(t *testing.T, p *provider, v *Verifier) {
			p.handler.Store(outage)
			time.Sleep(2 * refreshEvery)
			expect(t, v, name, oldKey.sign(nil), nil)
			if n := p.fetches.Load(); n < 3 || n > 60 {
				t.Errorf("%s: %d fetches", name, n)
			}
		})
	}
}

func TestStartingDuringAnOutage(t *testing.T) {
	for name, outage := range outages {
		follow(t, outage, func(t *testing.T, p *provider, v *Verifier) {
			expect(t, v, name, newKey.sign(nil), ErrNoKeys)
			expect(t, v, name+", not a JWT", "abc", errMalformed)
			wasReady := v.Ready()
			p.handler.Store(serving(jwksOf(newKey)))
			time.Sleep(fetchTimeout + slowestRetry)
			if wasReady || !v.Ready() {
				t.Errorf("%s: ready is %t during the outage and %t after it", name, wasReady, v.Ready())
			}
			expect(t, v, name+", over", newKey.sign(nil), nil)
		})
	}
}

func TestOverRealHTTP(t *testing.T) {
	server := httptest.NewServer(serving(jwksOf(byRSA)))
	defer server.Close()
	v := must(open(Config{JWKSURL: server.URL}))
	for deadline := time.Now().Add(time.Minute); !v.Ready() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	v.Close()
	v.Close()
	expect(t, v, "after Close", byRSA.sign(nil), nil)
	for range demandBurst + 1 {
		if _, err := v.Verify(newKey.sign(nil), noon); !errors.Is(err, ErrNoKeys) {
			t.Errorf("an unknown key after Close: %v", err)
		}
	}
}
