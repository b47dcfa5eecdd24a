package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	"weir/userspace/identity"
	"weir/userspace/policy"
)

// errAnswered stops a reply that weir has replaced with its own.
var errAnswered = errors.New("answered by weir")

func (x *exchange) pass() {
	ctx, cancel := context.WithCancelCause(x.r.Context())
	defer cancel(nil)
	x.wait = beginWait(x.to, cancel)
	defer x.wait.end()
	if x.forward.Rewrite == nil { // bound once for the life of a pooled exchange
		x.forward.Rewrite, x.forward.ModifyResponse, x.forward.ErrorHandler = x.rewrite, x.inspect, x.giveUp
	}
	x.forward.Transport, x.forward.BufferPool, x.forward.ErrorLog = x.to.sender, &x.buffers, x.errorLog
	w := x.w
	if x.r.ProtoMajor == 2 {
		guarded := &stallWriter{ResponseWriter: w, control: http.NewResponseController(w), stall: x.ruling.Rules.Policy.Server.StallTimeout.Std()}
		defer guarded.arm() // for what is still buffered
		w = guarded
	} else if x.body != nil {
		// Without this, net/http discards the rest of the body as soon as the upstream's reply begins.
		_ = x.body.control.EnableFullDuplex()
	}
	x.forward.ServeHTTP(w, x.r.WithContext(ctx))
}

func (x *exchange) rewrite(pr *httputil.ProxyRequest) {
	in, out, rules := pr.In, pr.Out, x.ruling.Rules.Policy
	aim(out.URL, x.to, in.Host, x.request.Target)
	if x.body != nil && out.Body != nil {
		out.Body, x.body.gotTrailer, x.body.sentTrailer, x.body.wait = x.body, in.Trailer, out.Trailer, x.wait
	}

	isTrusted := rules.TrustedProxies.Contains(x.conn.sender)
	for _, fields := range [...]http.Header{out.Header, out.Trailer} {
		for name := range fields {
			if x.isForged(name, rules, isTrusted) {
				delete(fields, name)
			}
		}
	}
	x.tellOrigin(in, out, isTrusted)
	if decision := &x.ruling.Decision; decision.HasTenant() {
		out.Header["X-Weir-Org"] = []string{decision.Tenant.Org.String()}
		out.Header["X-Weir-Project"] = []string{decision.Tenant.Project.String()}
	}
	// Past any other upgrade, h2c above all, the client could send requests that weir never sees.
	if upgrade := out.Header["Upgrade"]; upgrade != nil && !strings.EqualFold(upgrade[0], "websocket") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	if x.ruling.LearnsToken() {
		out.Header.Set("Accept-Encoding", "identity")
	}
}

// aim points u at an upstream, with the path and query byte for byte as the client sent them.
func aim(u *url.URL, to *upstream, host, target string) {
	path, query, hasQuery := strings.Cut(target, "?")
	u.Scheme, u.Host, u.User, u.Opaque, u.RawQuery, u.ForceQuery = to.scheme, to.host, nil, path, query, hasQuery
	// net/url takes an opaque path that begins with // for a host.
	if strings.HasPrefix(path, "//") {
		if u.Opaque = ""; u.EscapedPath() != path {
			u.Opaque = "//" + cmp.Or(host, to.host) + path
		}
	}
}

// isForged reports whether a header says something that this peer may not. Servers in the CGI tradition read an
// underscore as a hyphen.
func (x *exchange) isForged(name string, rules *policy.Policy, isTrusted bool) bool {
	respelled := strings.Contains(name, "_")
	if respelled {
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	if strings.HasPrefix(name, "X-Weir-") {
		return true
	}
	if strings.HasPrefix(name, "X-Forwarded-") || name == "X-Real-Ip" {
		return !isTrusted || respelled
	}
	if asserted := rules.Identity.Header; asserted != nil && (!x.request.FromFront || respelled) {
		for _, own := range [...]string{asserted.Client, asserted.Org, asserted.Project, asserted.Plan} {
			if strings.EqualFold(name, strings.ReplaceAll(own, "_", "-")) {
				return true
			}
		}
	}
	return false
}

// tellOrigin sets X-Forwarded-For, -Host and -Proto, keeping what a trusted proxy said.
func (x *exchange) tellOrigin(in, out *http.Request, isTrusted bool) {
	said := [3]string{x.conn.senderText, in.Host, "http"}
	if in.TLS != nil {
		said[2] = "https"
	}
	values := said[:]
	for i, name := range [...]string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		out.Header[name] = values[i : i+1 : i+1]
		if earlier := in.Header[name]; isTrusted && earlier != nil {
			if i == 0 {
				values[i] = strings.Join(earlier, ", ") + ", " + values[i]
			} else {
				out.Header[name] = earlier
			}
		}
	}
}

func (x *exchange) inspect(reply *http.Response) error {
	if x.ruling.LearnsToken() && reply.StatusCode/100 == 2 {
		body, err := io.ReadAll(io.LimitReader(reply.Body, identity.MaxTokenReply))
		if err != nil {
			return err
		}
		if x.gate.Learn(&x.ruling, x.r.Header, reply.Header.Get("Content-Type"), body); !x.ruling.Forward {
			return errAnswered
		}
		reply.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(body), reply.Body), reply.Body}
	}
	x.wait.end()
	x.ruling.Reply.CopyFields(reply.Header)
	if reply.StatusCode != http.StatusSwitchingProtocols {
		x.closeIfStopping()
		x.closeIfUnread()
	}
	if reply.Header["Content-Type"] == nil {
		x.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	return nil
}

// closeIfUnread ends an HTTP/1 connection whose request body may never be read to its end.
func (x *exchange) closeIfUnread() {
	if x.body != nil && x.r.ProtoMajor == 1 && !x.body.ended.Load() {
		x.w.Header().Set("Connection", "close")
	}
}

func (x *exchange) giveUp(_ http.ResponseWriter, r *http.Request, err error) {
	x.closeIfUnread()
	var timeout net.Error
	switch bodyErr := x.body.failure(); {
	case errors.Is(err, errAnswered):
		x.ruling.Reply.Send(x.w)
	case errors.As(bodyErr, new(*http.MaxBytesError)):
		x.fail(bodyTooLarge)
	case errors.Is(bodyErr, os.ErrDeadlineExceeded):
		x.fail(bodyStalled)
	case bodyErr != nil:
		x.fail(bodyBroken)
	case x.r.Context().Err() != nil: // the client left, or only stopped sending; it must not take this for success
		x.w.WriteHeader(http.StatusBadGateway)
	default:
		err = cmp.Or(context.Cause(r.Context()), err)
		x.upstreamWarning.Do(func() { x.gate.Log.Warn("an upstream failed", "upstream", x.to.url, "error", err) })
		if errors.Is(err, errUpstreamSlow) || errors.As(err, &timeout) && timeout.Timeout() {
			x.fail(upstreamSlow)
		} else {
			x.fail(upstreamDown)
		}
	}
}
