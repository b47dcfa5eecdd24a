package front_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

func dialGRPC(t *testing.T, dial lab.DialFunc, address string) *grpc.ClientConn {
	conn := must(grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) })))
	t.Cleanup(func() { conn.Close() })
	return conn
}

type envoyRequest = auth.AttributeContext_HttpRequest

func checkOf(source string, request *envoyRequest) *auth.CheckRequest {
	return &auth.CheckRequest{Attributes: &auth.AttributeContext{
		Source:  &auth.AttributeContext_Peer{Address: &core.Address{Address: &core.Address_SocketAddress{SocketAddress: &core.SocketAddress{Address: source}}}},
		Request: &auth.AttributeContext_Request{Http: request},
	}}
}

// envoyStandIn does with Envoy's generated client what configs/envoy/envoy.yaml has Envoy do.
func envoyStandIn(service auth.AuthorizationClient, transport http.RoundTripper) http.HandlerFunc {
	forward := &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", "127.0.0.1:9000"
		if r.Out.Header = r.In.Header; r.In.URL.Path == "/oauth/token" {
			r.Out.URL.Host = "127.0.0.1:8080"
		}
	}}
	return func(w http.ResponseWriter, r *http.Request) {
		for _, name := range []string{"Connection", "X-Weir-Client", "X-Weir-Org", "X-Weir-Project", "X-Weir-Plan"} {
			r.Header.Del(name)
		}
		source := netip.MustParseAddrPort(r.RemoteAddr).Addr().Unmap().String()
		r.Header.Add("X-Forwarded-For", source)
		if r.URL.Path == "/oauth/token" {
			forward.ServeHTTP(w, r)
			return
		}
		request := &envoyRequest{Method: r.Method, Path: r.RequestURI, Host: r.Host, RawBody: must(io.ReadAll(r.Body)), HeaderMap: new(core.HeaderMap)}
		for name, lines := range r.Header {
			for _, line := range lines {
				request.HeaderMap.Headers = append(request.HeaderMap.Headers, &core.HeaderValue{Key: strings.ToLower(name), RawValue: []byte(line)})
			}
		}
		// An error admits, as with failure_mode_allow.
		answer, _ := service.Check(r.Context(), checkOf(source, request))
		denied, ok := answer.GetDeniedResponse(), answer.GetOkResponse()
		for _, option := range append(denied.GetHeaders(), ok.GetResponseHeadersToAdd()...) {
			w.Header().Add(option.Header.Key, option.Header.Value)
		}
		if answer.GetStatus().GetCode() != int32(codes.OK) {
			w.WriteHeader(int(denied.Status.Code))
			_, _ = io.WriteString(w, denied.Body)
			return
		}
		for _, option := range ok.GetHeaders() {
			r.Header.Set(option.Header.Key, option.Header.Value)
		}
		for _, name := range ok.GetHeadersToRemove() {
			r.Header.Del(name)
		}
		r.Body = io.NopCloser(bytes.NewReader(request.RawBody))
		forward.ServeHTTP(w, r)
	}
}

func TestEnvoyClientPlaysTheScenario(t *testing.T) {
	s := newSite(t, scenarioPolicy, recipeFlags("envoy/envoy.yaml")...)
	service := auth.NewAuthorizationClient(dialGRPC(t, s.Edge.DialContext, "127.0.0.1:8082"))
	serve(t, must(s.Edge.Listen("tcp", ":80")), envoyStandIn(service, s.client(s.Edge.DialContext).Transport))
	s.play(quirks{})
}

func startEnvoyService(t *testing.T, policy string) (*weirtest.Agent, *grpc.ClientConn) {
	agent := weirtest.Start(t, "--config", weirtest.Write(t, "policy.yaml", policy), "--envoy-listen", "127.0.0.1:0")
	return agent, dialGRPC(t, new(net.Dialer).DialContext, agent.Address("envoy"))
}

// askEnvoy returns the answer as the client would get it, with 200 for leave to forward. Headers are sent joined, which
// is Envoy's default.
func askEnvoy(t *testing.T, conn *grpc.ClientConn, request *envoyRequest, headers ...string) weirtest.Reply {
	t.Helper()
	request.Headers = map[string]string{}
	for i := 0; i < len(headers); i += 2 {
		request.Headers[strings.ToLower(headers[i])] = headers[i+1]
	}
	answer, err := auth.NewAuthorizationClient(conn).Check(t.Context(), checkOf("192.0.2.1", request))
	if err == nil {
		err = answer.ValidateAll()
	}
	if err != nil {
		t.Fatal(err)
	}
	if answer.Status.Code == int32(codes.OK) {
		return weirtest.Reply{Status: 200}
	}
	return weirtest.Reply{Status: int(answer.GetDeniedResponse().Status.Code), Body: answer.GetDeniedResponse().Body}
}

func TestEnvoyCostsRunTaskFromItsBody(t *testing.T) {
	_, conn := startEnvoyService(t, launchPolicy(t))
	const partial = "x-envoy-auth-partial-body"
	launch := func(sent string, headers ...string) weirtest.Reply {
		return askEnvoy(t, conn, &envoyRequest{Method: "POST", Path: "/", Host: "ecs.example.com", RawBody: []byte(sent)}, headers...)
	}
	sign := func(body string, more ...string) []string {
		return append(signed("http://ecs.example.com", body), more...)
	}
	ten := runTask(10)

	const withheld = "did not send weir the request's whole body"
	expect(t, launch("", sign(ten)...), 400, withheld)
	expect(t, launch(ten[:9], sign(ten, partial, "true")...), 400, withheld)
	expect(t, launch(runTask(1), sign(ten)...), 400, "InvalidSignatureException")
	expect(t, launch(strings.Repeat(" ", 1<<20), sign(ten, partial, "true")...), 413)

	asserted := []string{"x-weir-client", "other", "x-amz-target", runTaskAction}
	expect(t, launch("", asserted...), 400, withheld)
	expect(t, launch(runTask(1), append(asserted, partial, "true")...), 400, withheld)
	expect(t, launch(runTask(1), append(asserted, partial, "false", "content-length", "900")...), 400, withheld)
	expect(t, launch(ten, "x-weir-client", "other", "x-amz-target", runTaskAction+",X.ListTasks"), 400, "more than one X-Amz-Target")

	expect(t, launch(ten, sign(ten, partial, "false", "content-length", strconv.Itoa(len(ten)))...), 200)
	expect(t, launch(runTask(3), sign(runTask(3))...), 400, "ThrottlingException")
	asText := &envoyRequest{Method: "POST", Path: "/", Host: "ecs.example.com", Body: runTask(2)}
	expect(t, askEnvoy(t, conn, asText, sign(runTask(2))...), 200)
	expect(t, launch(runTask(1), sign(runTask(1))...), 400, "ThrottlingException")
}

func TestEnvoyServiceRefusesStrangersAndBadCalls(t *testing.T) {
	agent, stranger := startEnvoyService(t, assertedPolicy+"addresses: {front_proxies: [127.0.0.2]}")
	expect(t, askEnvoy(t, stranger, &envoyRequest{Method: "GET", Path: "/"}, "x-weir-client", "web"), 403, "front_proxies")
	agent.AwaitLog("a peer that is not in addresses.front_proxies", 1)
	if _, err := auth.NewAuthorizationClient(stranger).Check(t.Context(), checkOf("192.0.2.1", &envoyRequest{RawBody: make([]byte, 3<<20)})); err == nil {
		t.Error("a stranger could send 3 MiB")
	}

	front := dialGRPC(t, dialFrom("127.0.0.2"), agent.Address("envoy"))
	expect(t, askEnvoy(t, front, new(envoyRequest)), 400, "no HTTP method")
	_, err := auth.NewAuthorizationClient(front).Check(t.Context(), checkOf("192.0.2.1", &envoyRequest{RawBody: make([]byte, 4<<20)}))
	if status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a message above 4 MiB got %v", err)
	}
	if decided := agent.Metric("weir_requests_total"); decided != 0 {
		t.Errorf("%v of these calls were decided", decided)
	}
	expect(t, askEnvoy(t, front, &envoyRequest{Method: "GET", Path: "/"}, "x-weir-client", "web"), 200)
}

func TestEnvoyHealthTellsOfAStop(t *testing.T) {
	agent, conn := startEnvoyService(t, assertedPolicy)
	client := health.NewHealthClient(conn)
	for _, service := range []string{"", "envoy.service.auth.v3.Authorization"} {
		if got := must(client.Check(t.Context(), &health.HealthCheckRequest{Service: service})).Status; got != health.HealthCheckResponse_SERVING {
			t.Errorf("%q is %v", service, got)
		}
	}
	watch := must(client.Watch(t.Context(), new(health.HealthCheckRequest)))
	must(watch.Recv())
	agent.Stop()
	if last, err := watch.Recv(); last.GetStatus() != health.HealthCheckResponse_NOT_SERVING && status.Code(err) != codes.Canceled {
		t.Errorf("the watch ended with %v, %v", last, err)
	}
	if len(agent.Logged("requests were cut off")) > 0 {
		t.Error("a watch held up the stop")
	}
}
