package demo

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"

	"weir/userspace/admin"
	"weir/userspace/lab"
)

// keep holds the lab up, with traffic, until ctx ends.
func (d *demo) keep(ctx context.Context) error {
	reachable, err := d.reachAdmin(ctx)
	if err != nil {
		return err
	}
	dashboard, err := admin.DashboardLink(ctx, d.main.stateDir)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	tokenRoute, routes := examples(d.main.rules)
	for _, r := range regulars {
		v := d.newVisitor(ctx, d.main.url)
		traffic.Go(func() { r.visit(v, tokenRoute, routes) })
	}
	if tokenRoute != "" {
		v := d.newVisitor(ctx, d.main.url)
		traffic.Go(func() { d.offend(ctx, v, tokenRoute) })
	}
	d.heading("The lab stays up", "A few clients keep calling. Edit the policy and the agent reloads it.")
	d.say("%sDashboard  %s", indent, strings.Replace(dashboard.URL, d.main.admin, reachable, 1))
	d.say("%sMetrics    http://%s/metrics", indent, reachable)
	d.say("%sPolicy     %s", indent, d.main.config)
	d.suggest(tokenRoute, routes[0])
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-d.main.exited:
			return d.main.failure()
		case record := <-d.main.news:
			d.say("%s", strings.TrimSuffix("agent: "+record.Msg+": "+record.Error, ": "))
		}
	}
}

// reachAdmin returns an address of the agent's admin service that the reader's browser can reach.
func (d *demo) reachAdmin(ctx context.Context) (string, error) {
	if !d.site.hasXDP() {
		return d.main.admin, nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	d.site.onClose(listener.Close)
	go func() {
		for {
			outer, err := listener.Accept()
			if err != nil {
				return
			}
			go d.relay(ctx, outer)
		}
	}()
	return listener.Addr().String(), nil
}

func (d *demo) relay(ctx context.Context, outer net.Conn) {
	defer outer.Close()
	inner, err := d.site.dialOnEdge(ctx, "tcp", d.main.admin)
	if err != nil {
		return
	}
	go func() {
		defer inner.Close()
		_, _ = io.Copy(inner, outer) // either side may leave
	}()
	_, _ = io.Copy(outer, inner)
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

// quoted makes text one word of a shell command.
func quoted(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func (d *demo) suggest(tokenRoute, callRoute string) {
	d.say("\n%sTry these in another terminal:", indent)

	step := func(comment string, commands ...string) {
		d.say("\n%s%s", indent, d.paint(faint, "# "+comment))
		for _, command := range commands {
			d.say("%s%s", indent, command)
		}
	}
	sudo, curl, reader := "", "curl", loopback
	if os.Getenv("SUDO_USER") != "" && os.Geteuid() == 0 {
		sudo = "sudo "
	}
	if d.site.hasXDP() {
		reader, curl = lab.Client4(0), "lab curl"
		step(fmt.Sprintf("run a command on the client host, as %s", reader),
			fmt.Sprintf(`lab() { %snsenter --net=%s "$@"; }`, sudo, d.site.pair.Client.Path()))
	}
	request := func(route string) string {
		method, path, _ := strings.Cut(route, " ")
		return fmt.Sprintf("%s -s -X %s %s", curl, method, quoted(d.main.url+path))
	}
	if d.main.rules.Identity.OAuth != nil {
		step("get a token, and make a call",
			fmt.Sprintf(`token=$(%s -d client_id=me | cut -d'"' -f4)`, request(tokenRoute)),
			request(callRoute)+` -i -H "Authorization: Bearer $token"`)
	} else {
		step("make a call; add a credential that the policy accepts", request(callRoute)+" -i")
	}
	if tokenRoute != "" && len(d.main.rules.Rule.Thresholds) > 0 {
		most, _ := d.main.burst()
		step("earn a penalty",
			fmt.Sprintf(`for i in $(seq %d); do %s -d client_id=me -m 2 -o /dev/null -w '%%{http_code} '; done; echo`, most+2, request(tokenRoute)))
	}
	step("ask the agent, and lift a penalty",
		fmt.Sprintf(`edge() { %s%s "$@" --state-dir %s; }`, sudo, quoted(d.Program), quoted(d.main.stateDir)),
		"edge status", "edge usage", "edge penalties", "edge pardon "+reader.String())
	d.say("\n%sCtrl-C here removes the lab.", indent)
}
