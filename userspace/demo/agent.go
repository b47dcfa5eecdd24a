package demo

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"weir/userspace/policy"
)

// agent is a `weir run` process on the edge.
type agent struct {
	rules            *policy.Policy
	config, stateDir string
	url, admin       string
	xdpMode          string
	client           *http.Client

	news    chan logRecord // of reloads; dropped if nobody listens
	exited  chan struct{}
	trouble string // all that it wrote other than log records; read it after exited
}

type logRecord struct{ Msg, Service, Address, Mode, Error string }

// startAgent runs weir under the policy at config, with the settings of run, and waits until it is ready.
func (d *demo) startAgent(ctx context.Context, name, config string, run policy.Run) (*agent, error) {
	rules, err := policy.Load(config)
	if err != nil {
		return nil, err
	}
	a := &agent{
		rules: rules, config: config, stateDir: filepath.Join(d.dir, name), news: make(chan logRecord, 16), exited: make(chan struct{}),
		client: &http.Client{Transport: &http.Transport{DialContext: d.site.dialOnEdge, DisableKeepAlives: true}, Timeout: patience},
	}
	run.StateDir, run.Admin, run.XDPMode, run.LogFormat = policy.Path(a.stateDir), "127.0.0.1:0", "auto", "json"
	if d.site.hasXDP() {
		run.PinDir = policy.Path(filepath.Join(d.site.pins.Path(), name))
	} else {
		run.Interface = nil
	}
	command := exec.Command(d.Program, append([]string{"run", "--config", config}, flags(run)...)...)
	command.Env = []string{}
	log, err := command.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := d.site.start(command); err != nil {
		return nil, err
	}
	ready := make(chan struct{})
	go func() {
		defer close(a.exited)
		a.follow(log, ready)
		if err := command.Wait(); a.trouble == "" {
			a.trouble = fmt.Sprint(err)
		}
	}()
	d.site.onClose(func() error {
		_ = command.Process.Kill() // its state is about to be removed, and it may have exited
		<-a.exited
		return nil
	})
	select {
	case <-ready:
		return a, nil
	case <-a.exited:
		return nil, a.failure()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// flags spells out every setting, even an empty one, so that the run section of a reader's policy cannot lead the
// demo to a real store, port or file. Only shadow mode is left to the policy.
func flags(run policy.Run) (args []string) {
	for field, value := range reflect.ValueOf(run).Fields() {
		text := fmt.Sprint(value)
		if list, isList := reflect.TypeAssert[[]string](value); isList {
			text = strings.Join(list, ",")
		}
		if key := field.Tag.Get("yaml"); key != "shadow" {
			args = append(args, "--"+strings.ReplaceAll(key, "_", "-")+"="+text)
		}
	}
	return args
}

func (a *agent) follow(log io.Reader, ready chan<- struct{}) {
	isReady := false
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadString('\n')
		var record logRecord
		switch {
		case json.Unmarshal([]byte(line), &record) != nil:
			a.trouble += line
		case strings.Contains(record.Msg, "reload"):
			select {
			case a.news <- record:
			default:
			}
		case isReady:
		case record.Msg == "listening" && record.Service == "proxy":
			a.url = "http://" + record.Address
		case record.Msg == "listening" && record.Service == "admin":
			a.admin = record.Address
		case record.Mode != "":
			a.xdpMode = record.Mode
		case record.Msg == "ready":
			isReady = true
			close(ready)
		}
		if err != nil {
			return
		}
	}
}

func (a *agent) failure() error {
	return fmt.Errorf("the demo's agent stopped: %s", strings.TrimPrefix(strings.TrimSpace(a.trouble), "weir: "))
}

// packets reads XDP's own counts from the agent's metrics, by "action reason".
func (a *agent) packets(ctx context.Context) (map[string]int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+a.admin+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return nil, fmt.Errorf("the agent's metrics: %w", err)
	}
	counts := map[string]int64{}
	for _, series := range families["weir_xdp_packets_total"].GetMetric() {
		labels := map[string]string{}
		for _, label := range series.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		counts[labels["action"]+" "+labels["reason"]] = int64(series.GetCounter().GetValue())
	}
	return counts, nil
}
