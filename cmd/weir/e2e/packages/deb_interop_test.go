//go:build interop

package packages_test

import (
	"bufio"
	"debug/elf"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

func install(t *testing.T) (edge, *box) {
	e := newEdge(t)
	debs := must(filepath.Glob(weirtest.Repository("dist/weir_*_" + runtime.GOARCH + ".deb")))
	if len(debs) != 1 {
		t.Fatalf("dist/ has %d packages for this host: run scripts/interop/packages.sh", len(debs))
	}
	b := boot(t, e)
	b.upload(debs[0], "/tmp/weir.deb")
	b.run("dpkg --install /tmp/weir.deb")
	return e, b
}

func TestInteropPackageIsComplete(t *testing.T) {
	_, b := install(t)
	program := must(elf.Open(weirtest.Repository("dist/weir-linux-" + runtime.GOARCH)))
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	if said, version := b.run("weir version"), b.run(`dpkg-query -W -f '${Version}' weir`); !strings.HasPrefix(said, "weir "+version+" ") {
		t.Errorf("package %s says %q", version, said)
	}
	if state := b.run("systemctl show --value -p ActiveState -p UnitFileState weir"); state != "inactive\ndisabled" {
		t.Errorf("once installed, the service is %q", state)
	}
	if faults := b.run("systemd-analyze verify weir.service weir-proxy.socket weir-check.socket run-weir-bpf.mount"); faults != "" {
		t.Error(faults)
	}
	b.run("systemd-analyze security --threshold 30 weir.service")
	b.run(`bash -ec '. /usr/share/bash-completion/completions/weir; complete -p weir'
		test -s /usr/share/zsh/vendor-completions/_weir -a -s /usr/share/fish/vendor_completions.d/weir.fish
		cd /usr/share/weir
		weir schema | cmp - policy.schema.json
		weir check --config fedex.yaml
		test -s nginx/weir.conf`)
	b.run("weir demo")
}

func TestInteropServiceFromInstallToPurge(t *testing.T) {
	e, b := install(t)
	b.run(`printf '%s\n' WEIR_LISTEN=systemd:proxy WEIR_CHECK_LISTEN=systemd:check WEIR_UPSTREAM=http://127.0.0.1:9000 \
			WEIR_INTERFACE=` + lab.EdgeInterface + ` >>/etc/default/weir
		systemctl enable --now weir-proxy.socket weir-check.socket weir.service`)
	mainPID := func() string { return b.run("systemctl show --value -p MainPID weir") }
	first := mainPID()
	if user := b.run("ps -o user= " + first); user != "weir" || !e.isGuarded() {
		t.Fatalf("the agent runs as %s; guarded: %v", user, e.isGuarded())
	}
	bearer := e.meetFedExPreset(t)
	if listed := b.run("weir penalties"); !strings.Contains(listed, lab.Client4(1).String()) {
		t.Errorf("weir penalties says %q", listed)
	}

	b.run("cp /etc/weir/policy.yaml /tmp/good; echo 'limts: {}' >>/etc/weir/policy.yaml; if systemctl reload weir; then exit 1; fi")
	b.run("{ cat /tmp/good; echo 'usage_route: GET /usage'; } >/etc/weir/policy.yaml; systemctl reload weir")
	weirtest.Eventually(t, "the new policy is in force", func() bool {
		return weirtest.Do(t, e.from(0), "GET", edgeURL+"/usage", "", "Authorization", bearer).Status == http.StatusOK
	})
	if mainPID() != first {
		t.Error("a reload restarted the agent")
	}

	if b.run("systemctl stop weir; dpkg --install /tmp/weir.deb"); !e.isGuarded() || mainPID() != "0" {
		t.Error("a stop, and an upgrade after it, must leave the guard on and the agent off")
	}
	conn := must(e.Client.DialContext(t.Context(), "tcp", strings.TrimPrefix(edgeURL, "http://")))
	defer conn.Close()
	fmt.Fprint(conn, "GET /health HTTP/1.0\r\n\r\n")
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, " 200 ") {
		t.Errorf("a connection to the stopped service got %q, %v", line, err)
	}

	activated := mainPID()
	if b.run("dpkg --install /tmp/weir.deb"); mainPID() == activated || !e.isGuarded() {
		t.Error("an upgrade must restart a running agent")
	}
	b.run("grep usage_route /etc/weir/policy.yaml")
	e.track(t, bearer)
	if reply := weirtest.AskToken(t, e.from(1), edgeURL, "greedy"); reply.Status != http.StatusForbidden {
		t.Errorf("after the upgrade, the penalised address got %d", reply.Status)
	}

	if said := b.run("dpkg --remove weir"); e.isGuarded() || !strings.Contains(said, "no longer guarded") {
		t.Errorf("removal left the guard on:\n%s", said)
	}
	if left := b.run("ps -o pid= -u weir || true; grep /run/weir /proc/mounts || true; find /etc/systemd/system -name '*weir*'"); left != "" {
		t.Errorf("removal left %s", left)
	}
	b.run("test -d /var/lib/weir; dpkg --purge weir; test ! -e /var/lib/weir -a ! -e /etc/weir")
}

func TestInteropServiceWithoutXDPShedsItsCapabilities(t *testing.T) {
	e, b := install(t)
	_, dropIn, _ := strings.Cut(shipped("docs/install.md"), "```ini\n")
	dropIn, _, _ = strings.Cut(dropIn, "```")
	b.feed(strings.NewReader(dropIn), `mkdir /etc/systemd/system/weir.service.d
		cat >/etc/systemd/system/weir.service.d/override.conf
		printf '%s\n' WEIR_LISTEN=:8080 WEIR_UPSTREAM=http://127.0.0.1:9000 >>/etc/default/weir
		systemctl daemon-reload
		systemctl start weir`)
	e.meetFedExPreset(t)
	const bindsLowPorts = "CapEff:\t0000000000000400"
	if held := b.run("grep CapEff /proc/$(systemctl show --value -p MainPID weir)/status"); held != bindsLowPorts {
		t.Errorf("the agent has %s", held)
	}
}

func TestInteropBuildFromAClone(t *testing.T) {
	e := newEdge(t)
	program := weirtest.Tool("clone", "weir")
	weirtest.StartWith(t, func(command *exec.Cmd) error {
		command.Path, command.Dir = program, filepath.Join(program, "../..")
		return e.Edge.Start(command)
	}, "--config", "configs/fedex.yaml", "--listen", ":8080", "--upstream", "http://127.0.0.1:9000")
	e.meetFedExPreset(t)

	demo := exec.Command(program, "demo")
	demo.Dir = t.TempDir()
	if output, err := demo.CombinedOutput(); err != nil {
		t.Errorf("weir demo: %v\n%s", err, output)
	}
}
