package fargate_test

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"weir/cmd/weir/weirtest"
)

const clusterToken = "token-of-production"

var tokenCluster = fmt.Sprintf(`kubernetes:
  clusters:
    production: {account: "111122223333", region: eu-west-1, token: %x}
`, sha256.Sum256([]byte(clusterToken)))

func certifiedCluster(authority weirtest.Certificate) string {
	return tokenCluster + `    staging: {account: "111122223333", region: us-east-1, common_name: staging}
  client_ca: ` + authority.CertFile + "\n"
}

const (
	podCreation = `"operation":"CREATE","resource":{"group":"","version":"v1","resource":"pods"},`
	scheduled   = `"object":{"spec":{"schedulerName":"fargate-scheduler"}}`
	labelled    = `"object":{"metadata":{"labels":{"eks.amazonaws.com/fargate-profile":""}}}`
	fargatePod  = podCreation + scheduled
)

var asProduction = []string{"Authorization", "Bearer " + clusterToken}

func reviewOf(request string) string {
	return `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u\"1",` + request + `}}`
}

func (e *edge) post(client *http.Client, body string, headers ...string) weirtest.Reply {
	e.t.Helper()
	return weirtest.Do(e.t, client, http.MethodPost, "https://"+e.Address("webhook")+"/pods?timeout=10s", body, headers...)
}

// review returns "allowed", a refusal's code and reason, or the HTTP status of a call that got no review back.
func (e *edge) review(client *http.Client, request string, headers ...string) string {
	e.t.Helper()
	reply := e.post(client, reviewOf(request), headers...)
	answer := gjson.Parse(reply.Body)
	switch response := answer.Get("response"); {
	case reply.Status != http.StatusOK:
		return fmt.Sprint("HTTP ", reply.Status)
	case response.Get("uid").Str != `u"1` || answer.Get("kind").Str != "AdmissionReview" || answer.Get("apiVersion").Str != "admission.k8s.io/v1":
		return "not the review's answer: " + reply.Body
	case response.Get("allowed").Bool():
		return "allowed"
	default:
		return fmt.Sprint(response.Get("status.code"), " ", response.Get("status.reason"))
	}
}

func (e *edge) wantPods(client *http.Client, request string, count int, headers ...string) {
	e.t.Helper()
	for pod := 1; pod <= count+1; pod++ {
		if got, want := e.review(client, request, headers...), map[bool]string{true: "allowed", false: "429 TooManyRequests"}[pod <= count]; got != want {
			e.t.Fatalf("pod %d: got %s, want %s", pod, got, want)
		}
	}
}

func (e *edge) clientWith(certificate weirtest.Certificate) *http.Client {
	pair, err := tls.LoadX509KeyPair(certificate.CertFile, certificate.KeyFile)
	if err != nil {
		e.t.Fatal(err)
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: e.certificate.Pool, Certificates: []tls.Certificate{pair}}}}
}

func TestPodsShareTheOnDemandBucketWithTasks(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets+tokenCluster)
	for range 7 {
		launch(t, e.sdk("CI"), onDemand(10))
	}
	if got := e.review(e.client, podCreation+labelled, asProduction...); got != "allowed" {
		t.Fatal(got)
	}
	e.wantPods(e.client, fargatePod, 29, asProduction...)
	if tasks, spot := launch(t, e.sdk("CI"), onDemand(1)), launch(t, e.sdk("CI"), onSpot(10)); tasks != 0 || spot != 10 {
		t.Errorf("then %d on-demand and %d Spot tasks were launched, want 0 and 10", tasks, spot)
	}
	status := gjson.Get(e.post(e.client, reviewOf(fargatePod), asProduction...).Body, "response.status")
	if wait := status.Get("details.retryAfterSeconds").Int(); wait < 85_000 || wait > 86_400 || !strings.Contains(status.Get("message").Str, "ondemand-launches") {
		t.Errorf("the refusal should name the bucket and the day until its next token: %s", status)
	}
}

func TestAClusterCanShareTheAccountOfAnUnlistedKey(t *testing.T) {
	cluster := strings.Replace(tokenCluster, "111122223333", "client:UNLISTED", 1)
	e := startEdge(t, "fargate.yaml", cluster)
	e.preset = strings.Replace(e.preset, "{max: 20}", "{max: 20, refill: 1/24h}", 1)
	e.change(cluster + "default_plan: eks-only\n")
	launch(t, e.sdk("UNLISTED"), onDemand(10))
	e.wantPods(e.client, fargatePod, 10, asProduction...)
}

func TestOnlyTheRealCreationOfAFargatePodIsCharged(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+"    plan: eks-only\n"+stillBuckets+tokenCluster)
	free := map[string]string{
		"a dry run":        fargatePod + `,"dryRun":true`,
		"another pod":      podCreation + `"object":{"metadata":{"labels":{"app":"fargate-scheduler"}},"spec":{"schedulerName":"default-scheduler"}}`,
		"an update":        strings.Replace(fargatePod, "CREATE", "UPDATE", 1),
		"a deletion":       strings.Replace(podCreation, "CREATE", "DELETE", 1) + `"object":null`,
		"a binding":        podCreation + labelled + `,"subResource":"binding"`,
		"another resource": strings.Replace(podCreation, "pods", "services", 1) + labelled,
		"another group":    strings.Replace(podCreation, `""`, `"example.com"`, 1) + `"object":{"spec":[]}`,
	}
	for round := range 2 {
		for name, request := range free {
			if got := e.review(e.client, request, asProduction...); got != "allowed" {
				t.Errorf("%s: %s", name, got)
			}
		}
		e.wantPods(e.client, fargatePod, 20*(1-round), asProduction...)
	}
}

func TestOnlyListedClustersAreHeard(t *testing.T) {
	staging := weirtest.NewCertificate(t, "staging")
	policy := account + "    plan: eks-only\n" + stillBuckets
	e := startEdge(t, "fargate.yaml", policy+certifiedCluster(staging))
	asStaging := e.clientWith(staging)
	for name, got := range map[string]string{
		"no credential":          e.review(e.client, fargatePod),
		"a wrong token":          e.review(e.client, fargatePod, "Authorization", "Bearer other"),
		"the token's hash":       e.review(e.client, fargatePod, "Authorization", fmt.Sprintf("Bearer %x", sha256.Sum256([]byte(clusterToken)))),
		"an empty token":         e.review(e.client, fargatePod, "Authorization", "Bearer "),
		"the token twice":        e.review(e.client, fargatePod, append(asProduction, asProduction...)...),
		"another authority":      e.review(e.clientWith(weirtest.NewCertificate(t, "staging")), fargatePod),
		"two clusters' together": e.review(asStaging, fargatePod, asProduction...),
	} {
		if got != "HTTP 401" {
			t.Errorf("%s: %s", name, got)
		}
	}
	// Nothing was spent, and each region has its own bucket.
	e.wantPods(e.client, fargatePod, 20, asProduction...)
	e.wantPods(asStaging, fargatePod, 20)

	e.change(policy + certifiedCluster(weirtest.NewCertificate(t, "a new authority")))
	if got := e.review(asStaging, fargatePod); got != "HTTP 401" {
		t.Errorf("a connection that outlived its authority: %s", got)
	}
	e.change(policy)
	if got := e.review(e.client, fargatePod, asProduction...); got != "HTTP 401" {
		t.Errorf("a cluster that was removed: %s", got)
	}
	if strings.Contains(e.Log(), clusterToken) {
		t.Error("the token is in the log")
	}
}

func TestAnAccountWithoutFargateIsForbiddenUnlessShadowed(t *testing.T) {
	policy := account + "    overrides: {ondemand-launches: {max: 0}}\n" + tokenCluster
	e := startEdge(t, "fargate.yaml", policy)
	if got := e.review(e.client, fargatePod, asProduction...); got != "403 Forbidden" {
		t.Error(got)
	}
	e.change(policy + "run: {shadow: true}\n")
	if known, stranger := e.review(e.client, fargatePod, asProduction...), e.review(e.client, fargatePod); known != "allowed" || stranger != "allowed" {
		t.Errorf("in shadow mode: %s, and a stranger: %s", known, stranger)
	}
	if got := e.Metric("weir_shadowed_total"); got != 2 {
		t.Errorf("%v refusals were reported, want 2", got)
	}
}

func TestABadReviewGetsAnErrorAndSpendsNothing(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+"    plan: eks-only\n"+stillBuckets+tokenCluster)
	good := reviewOf(fargatePod)
	for body, want := range map[string]string{
		"":                 "400 the body must be",
		"null":             "400 the body must be",
		good[:len(good)-1]: "400 the body must be",
		strings.Replace(good, "/v1", "/v1beta1", 1):   "400 the body must be",
		strings.Replace(good, `u\"1`, "", 1):          "400 the body must be",
		strings.Repeat("[", 100_000):                  "400 the body must be",
		reviewOf(podCreation + `"object":null`):       "400 the review's request.object is not a pod",
		reviewOf(podCreation + `"object":{"spec":1}`): "400 the review's request.object is not a pod",
		good + strings.Repeat(" ", 8<<20):             "413 the review is larger",
	} {
		if reply := e.post(e.client, body, asProduction...); !strings.HasPrefix(fmt.Sprint(reply.Status, " ", reply.Body), want) {
			t.Errorf("%.80s: got %d %s, want %s", body, reply.Status, reply.Body, want)
		}
	}
	e.wantPods(e.client, fargatePod+`,"padding":"`+strings.Repeat("x", 100_000)+`"`, 20, asProduction...)
}

func TestTheWebhookDoesNotStartWithoutTLSOrClusters(t *testing.T) {
	certificate := weirtest.NewCertificate(t, "weir")
	run := func(policy string, more ...string) []string {
		config := weirtest.Write(t, "policy.yaml", "version: 1\n"+policy)
		return append([]string{"run", "--config", config, "--state-dir", t.TempDir(), "--webhook-listen", "127.0.0.1:0"}, more...)
	}
	weirtest.Fails(t, run(tokenCluster), "needs --tls-cert")
	weirtest.Fails(t, run("", "--tls-cert", certificate.CertFile, "--tls-key", certificate.KeyFile), "needs kubernetes.clusters")
}
