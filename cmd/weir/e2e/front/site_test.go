// Package front_test drives weir the way that front proxies and identity providers do.
package front_test

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/sample"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// arrival is what the API saw of a request, and is its reply.
type arrival struct {
	Server, Method, Target, Body string
	Header                       http.Header
}

// api issues tokens, and echoes every other request.
func api(name string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /oauth/token", sample.NewFedEx())
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if to := r.URL.Query().Get("redirect"); to != "" && r.URL.Path != to {
			w.Header().Set("X-Accel-Redirect", to)
		}
		_ = json.NewEncoder(w).Encode(arrival{name, r.Method, r.RequestURI, string(body), r.Header})
	})
	return mux
}

func expect(t *testing.T, reply weirtest.Reply, status int, says ...string) {
	t.Helper()
	if reply.Status != status {
		t.Fatalf("got %d, want %d: %v\n%s", reply.Status, status, reply.Header, reply.Body)
	}
	for _, text := range says {
		if !strings.Contains(reply.Body, text) {
			t.Errorf("the reply does not say %q: %s", text, reply.Body)
		}
	}
}

// arrived expects that the API got the request as from a tenant, written org/project, or from none.
func arrived(t *testing.T, reply weirtest.Reply, tenant string) (seen arrival) {
	t.Helper()
	expect(t, reply, http.StatusOK)
	if err := json.Unmarshal([]byte(reply.Body), &seen); err != nil || seen.Server == "" {
		t.Fatalf("this is not the API's reply: %s", reply.Body)
	}
	if got := strings.Join(append(seen.Header.Values("X-Weir-Org"), seen.Header.Values("X-Weir-Project")...), "/"); got != tenant {
		t.Errorf("the API was told of tenant %q, want %q", got, tenant)
	}
	return seen
}

// readHead reads a response that has no body.
func readHead(from *bufio.Reader) (reply weirtest.Reply, closes bool) {
	response, err := http.ReadResponse(from, nil)
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	return weirtest.Reply{Status: response.StatusCode, Header: response.Header}, response.Close
}

func serve(t *testing.T, listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

// site is an edge host of its own, where the recipes run with the very ports that they name.
type site struct {
	*lab.Pair
	t     *testing.T
	agent *weirtest.Agent
}

const (
	siteURL = "http://198.51.100.1"
	cdnURL  = "http://198.51.100.25:8000"
)

func newSite(t *testing.T, policy string, flags ...string) *site {
	s := &site{Pair: labtest.Pair(t), t: t}
	serve(t, must(s.Edge.Listen("tcp", "127.0.0.1:9000")), api("api"))
	s.agent = weirtest.StartWith(t, s.Edge.Start, append(flags, "--config", weirtest.Write(t, "policy.yaml", policy))...)
	s.agent.Client = s.client(s.Edge.DialContext)
	return s
}

func (s *site) client(dial lab.DialFunc) *http.Client {
	client := &http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: weirtest.Patience}
	s.t.Cleanup(client.CloseIdleConnections)
	return client
}

func (s *site) from(n int) *http.Client { return s.client(s.Client.DialFrom(lab.Client4(n))) }

// addCDN starts a proxy at cdnURL that reaches the site from 203.0.113.2, and passes on every header.
func (s *site) addCDN() {
	must(s.AddSecondLink())
	serve(s.t, must(s.Client.Listen("tcp", strings.TrimPrefix(cdnURL, "http://"))), &httputil.ReverseProxy{
		Transport: s.client(s.Client.DialContext).Transport,
		Director: func(r *http.Request) { // Rewrite would remove a client's X-Forwarded lines
			r.URL.Scheme, r.URL.Host = "http", netip.AddrPortFrom(lab.SecondEdge4, 80).String()
		},
	})
}

// The choices that recipes offer, by the comment that ends their lines.
const (
	refuseWhileDown = "down: refuse"
	admitWhileDown  = "down: admit"
	behindCDN       = "behind a CDN"
	withBodies      = "for sigv4 and RunTask"
)

// recipe returns a file of configs/ after the edits that it describes for choices.
func recipe(name string, choices ...string) string {
	text := string(must(os.ReadFile(weirtest.Repository("configs/" + name))))
	for _, choice := range choices {
		text = regexp.MustCompile(`(?m)^(\s*)# (.* # `+choice+`)$`).ReplaceAllString(text, "$1$2")
		if choice == admitWhileDown {
			text = regexp.MustCompile(`(?m)^.* # `+refuseWhileDown+`\n`).ReplaceAllString(text, "")
		}
	}
	return text
}

// recipeFlags returns the flags of the `weir run` that a recipe asks for.
func recipeFlags(name string) []string {
	return strings.Fields(regexp.MustCompile(`weir run --config POLICY (.*)`).FindStringSubmatch(recipe(name))[1])
}
