//go:build interop

package fargate_test

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"weir/cmd/weir/weirtest"
)

// serve runs a program until the test ends, and shows the end of its log if the test failed.
func serve(t *testing.T, program string, args ...string) {
	t.Helper()
	var log strings.Builder
	command := exec.Command(program, args...)
	command.Env, command.Stdout, command.Stderr = []string{}, &log, &log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		t.Fatalf("%v; scripts/interop/fargate.sh installs it", err)
	}
	t.Cleanup(func() {
		_, _ = command.Process.Kill(), command.Wait() // it is killed, or had failed
		if t.Failed() {
			t.Logf("%s:\n%s", program, log.String()[max(log.Len()-3000, 0):])
		}
	})
}

// freePorts holds each port until it has them all, so that no two are the same.
func freePorts(t *testing.T, count int) (ports []int) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// shipped returns a file of configs/kubernetes with its placeholders, given as old and new in turn, filled in.
func shipped(t *testing.T, name string, replacements ...string) string {
	text, err := os.ReadFile(weirtest.Repository("configs/kubernetes/" + name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer(replacements...).Replace(string(text))
}

type cluster struct {
	t      *testing.T
	url    string
	client *http.Client
	pods   int
}

var asAdmin = []string{"Authorization", "Bearer admin", "Content-Type", "application/yaml"}

// startCluster runs etcd and an API server whose webhook credential is the shipped kubeconfig, edited.
func startCluster(t *testing.T, e *edge, edits ...string) *cluster {
	dir, serving := t.TempDir(), weirtest.NewCertificate(t, "kube-apiserver")
	places := []string{"/etc/kubernetes/weir", dir, "weir.example.com:9443", e.Address("webhook")}
	for name, text := range map[string]string{
		"token": clusterToken + "\n", "users.csv": "admin,admin,1,system:masters\n",
		"webhook-admission.yaml":  shipped(t, "webhook-admission.yaml", places...),
		"webhook-kubeconfig.yaml": shipped(t, "webhook-kubeconfig.yaml", append(edits, places...)...),
	} {
		weirtest.Rewrite(t, filepath.Join(dir, name), text)
	}
	ports := freePorts(t, 3)
	etcd, peer, port := fmt.Sprint("http://127.0.0.1:", ports[0]), fmt.Sprint("http://127.0.0.1:", ports[1]), ports[2]
	serve(t, weirtest.Tool("etcd", "etcd"), "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	serve(t, weirtest.Tool("kubernetes-server", "kube-apiserver"), "--etcd-servers", etcd, "--bind-address", "127.0.0.1", "--secure-port", fmt.Sprint(port),
		"--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "192.0.2.0/24",
		"--tls-cert-file", serving.CertFile, "--tls-private-key-file", serving.KeyFile, "--token-auth-file", filepath.Join(dir, "users.csv"),
		"--service-account-issuer", "https://127.0.0.1", "--service-account-key-file", serving.CertFile, "--service-account-signing-key-file", serving.KeyFile,
		"--disable-admission-plugins", "ServiceAccount", "--admission-control-config-file", filepath.Join(dir, "webhook-admission.yaml"))
	c := &cluster{t: t, url: fmt.Sprint("https://127.0.0.1:", port), client: &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: serving.Pool}}, Timeout: weirtest.Patience,
	}}
	for _, path := range []string{"/livez/ping", "/readyz", "/api/v1/namespaces/default"} {
		weirtest.Eventually(t, "the API server answers "+path, func() bool {
			time.Sleep(200 * time.Millisecond)
			reply, _ := weirtest.Try(c.client, http.MethodGet, c.url+path, "", asAdmin...)
			return reply.Status == http.StatusOK
		})
	}
	authority := base64.StdEncoding.EncodeToString([]byte(e.certificate.CertPEM))
	manifest := shipped(t, "webhook.yaml", append(places, `caBundle: ""`, "caBundle: "+authority)...)
	if reply := c.post("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations?fieldValidation=Strict", manifest); reply.Status != http.StatusCreated {
		t.Fatalf("the manifest: %s", reply.Body)
	}
	return c
}

func (c *cluster) post(path, body string) weirtest.Reply {
	return weirtest.Do(c.t, c.client, http.MethodPost, c.url+path, body, asAdmin...)
}

const (
	podsPath = "/api/v1/namespaces/default/pods"

	byScheduler = "schedulerName: fargate-scheduler"
	byLabel     = "labels: {eks.amazonaws.com/fargate-profile: default}"
)

func (c *cluster) create(metadata, spec, query string) weirtest.Reply {
	c.pods++
	return c.post(podsPath+query, fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: pod-%d, %s}, spec: {containers: [{name: job, image: job}], %s}}",
		c.pods, metadata, spec))
}

func (c *cluster) want(status int, what string, reply weirtest.Reply) {
	c.t.Helper()
	if reply.Status != status {
		c.t.Fatalf("%s: got %d %s, want %d", what, reply.Status, reply.Body, status)
	}
}

// awaitWebhook creates pods until the API server, which loads a manifest in its own time, has had one charged.
func (c *cluster) awaitWebhook(e *edge) {
	before := e.Metric("weir_requests_total")
	weirtest.Eventually(c.t, "the API server calls the webhook", func() bool {
		c.want(http.StatusCreated, "the first pod", c.create("", byScheduler, ""))
		return e.Metric("weir_requests_total") > before
	})
}

func TestInteropKubernetesPodsMeetTheBucketOfTasks(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets+tokenCluster)
	c := startCluster(t, e)
	c.awaitWebhook(e)
	for range 8 {
		launch(t, e.sdk("CI"), onDemand(10))
	}
	c.want(http.StatusCreated, "a labelled pod", c.create(byLabel, "", ""))
	for range 18 {
		c.want(http.StatusCreated, "a dry run", c.create("", byScheduler, "?dryRun=All"))
		c.want(http.StatusCreated, "another pod", c.create("", "", ""))
		c.want(http.StatusCreated, "a Fargate pod", c.create("", byScheduler, ""))
	}
	refused := c.create(byLabel, byScheduler, "")
	c.want(http.StatusTooManyRequests, "the 101st launch", refused)
	// client-go retries a 429 that has this header.
	if wait := refused.Header.Get("Retry-After"); len(wait) != len("86400") || gjson.Get(refused.Body, "reason").Str != "TooManyRequests" {
		t.Errorf("the refusal has Retry-After %q and %s", wait, refused.Body)
	}
	t.Log(gjson.Get(refused.Body, "message").Str)
	c.want(http.StatusNotFound, "the refused pod", weirtest.Do(t, c.client, http.MethodGet, fmt.Sprint(c.url, podsPath, "/pod-", c.pods), "", asAdmin...))
	c.want(http.StatusCreated, "a dry run with the bucket empty", c.create("", byScheduler, "?dryRun=All"))
	wantLaunches(t, e.sdk("CI"), onDemand(1), 0)

	e.change(account + tokenCluster)
	weirtest.Eventually(t, "the refill admits a pod", func() bool { return c.create("", byScheduler, "").Status == http.StatusCreated })

	e.Stop()
	c.want(http.StatusCreated, "another pod while weir is down", c.create("", "", ""))
	c.want(http.StatusInternalServerError, "a Fargate pod while weir is down", c.create("", byScheduler, ""))
}

func TestInteropKubernetesIsKnownByItsCertificate(t *testing.T) {
	staging := weirtest.NewCertificate(t, "staging")
	policy := account + "    plan: eks-only\n" + stillBuckets
	e := startEdge(t, "fargate.yaml", policy+certifiedCluster(staging))
	c := startCluster(t, e, "tokenFile:", "# tokenFile:",
		"# client-certificate: /etc/kubernetes/weir/client.pem", "client-certificate: "+staging.CertFile,
		"# client-key: /etc/kubernetes/weir/client-key.pem", "client-key: "+staging.KeyFile)
	c.awaitWebhook(e)
	for range 19 {
		c.want(http.StatusCreated, "a Fargate pod", c.create("", byScheduler, ""))
	}
	c.want(http.StatusTooManyRequests, "the 21st pod", c.create("", byScheduler, ""))
	e.change(policy + tokenCluster)
	c.want(http.StatusInternalServerError, "a pod of a cluster that is no longer listed", c.create("", byScheduler, ""))
}
