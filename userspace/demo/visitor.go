package demo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"weir/userspace/lab"
)

const (
	// patience is how long to wait for what must happen, on the busiest machine.
	patience = time.Minute

	connections = 8 // of one visitor

	tokenRoute = "POST /oauth/token"
	trackRoute = "POST /track/v1/trackingnumbers"
	ratesRoute = "POST /rate/v1/rates/quotes"
)

// visitor is an HTTP client with an address of its own. After a failure it keeps the error and sends nothing more,
// so that a chapter reads as a story.
type visitor struct {
	ctx     context.Context
	address netip.Addr
	dial    lab.DialFunc
	client  *http.Client
	base    string
	err     error
}

func (d *demo) newVisitor(ctx context.Context, base string) *visitor {
	v := &visitor{ctx: ctx, base: base}
	v.address, v.dial, v.err = d.site.newSource()
	v.client = &http.Client{Transport: &http.Transport{DialContext: v.dial, MaxIdleConnsPerHost: connections}, Timeout: patience}
	d.site.onClose(func() error { v.client.CloseIdleConnections(); return nil })
	return v
}

type reply struct {
	status int
	header http.Header
	body   []byte
	closes bool // the server ends the connection
}

// message is a refusal's text, in FedEx's shape or in AWS's.
func (r reply) message() string {
	return cmp.Or(gjson.GetBytes(r.body, "errors.0.message").Str, gjson.GetBytes(r.body, "message").Str)
}

func (r reply) retryAfter() int64 {
	seconds, _ := strconv.ParseInt(r.header.Get("Retry-After"), 10, 64) // 0 is then shown as wrong
	return seconds
}

func (v *visitor) request(route, body string, header http.Header) (*http.Request, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(v.ctx, method, v.base+path, strings.NewReader(body))
	if err == nil {
		request.Header = header
	}
	return request, err
}

func (v *visitor) exchange(request *http.Request, err error) (reply, error) {
	if err != nil {
		return reply{}, err
	}
	response, err := v.client.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{status: response.StatusCode, header: response.Header, body: body, closes: response.Close}, err
}

func (v *visitor) send(request *http.Request, err error) (said reply) {
	if v.err == nil {
		said, v.err = v.exchange(request, err)
	}
	return said
}

func (v *visitor) tokenRequest(route, client string) (*http.Request, error) {
	return v.request(route, "grant_type=client_credentials&client_secret=any&client_id="+client,
		http.Header{"Content-Type": {"application/x-www-form-urlencoded"}})
}

// askTokens sends token requests one after another.
func (v *visitor) askTokens(route, client string, count int64) (said replies) {
	for range count {
		said = append(said, v.send(v.tokenRequest(route, client)))
	}
	return said
}

func (r reply) token() string { return gjson.GetBytes(r.body, "access_token").Str }

// logIn returns a token.
func (v *visitor) logIn(client string) string {
	said := v.askTokens(tokenRoute, client, 1)[0]
	if said.token() == "" && v.err == nil {
		v.err = fmt.Errorf("%s got no token, but status %d: %s", client, said.status, said.body)
	}
	return said.token()
}

// call sends API calls as fast as it can.
func (v *visitor) call(route, token string, count int64) replies {
	said := make(replies, count)
	if v.err != nil {
		return said
	}
	calls, failed := errgroup.WithContext(v.ctx)
	calls.SetLimit(connections)
	for i := 0; i < len(said) && failed.Err() == nil; i++ {
		calls.Go(func() (err error) {
			said[i], err = v.exchange(v.request(route, "{}", http.Header{"Authorization": {"Bearer " + token}}))
			return err
		})
	}
	v.err = cmp.Or(calls.Wait(), v.ctx.Err())
	return said
}

type replies []reply

// with returns the replies that have a status and name a limit; "" stands for none.
func (all replies) with(status int, limit string) (some replies) {
	for _, r := range all {
		if r.status == status && r.header.Get("X-Weir-Limit") == limit {
			some = append(some, r)
		}
	}
	return some
}

func (all replies) count() int64 { return int64(len(all)) }

func (all replies) served() int64 { return all.with(http.StatusOK, "").count() }

// last is the zero reply if there is none.
func (all replies) last() reply {
	if len(all) == 0 {
		return reply{}
	}
	return all[len(all)-1]
}
