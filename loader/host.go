package loader

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Finding is the result of one check of the host.
type Finding struct {
	Subject string
	Detail  string // what is so, if nothing is wrong
	Warning string // what the guard will run in spite of
	Err     error  // what keeps it from running
}

// CheckHost tells whether a guard could run here. It loads the program, but attaches, pins and mounts nothing.
func CheckHost(options Options, config Config) []Finding {
	pinDir := pinDirOrDefault(options.PinDir)
	privileges := checkCapabilities()
	findings := []Finding{
		checkKernel(),
		{Subject: "privileges", Detail: "CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON", Err: privileges},
		{Subject: "pins", Detail: pinDir, Warning: PinWarning(options.PinDir), Err: checkPinDir(pinDir)},
	}
	if privileges == nil {
		findings = append(findings, Finding{Subject: "program", Detail: "the kernel accepts it", Err: tryLoading(config)})
	}
	for _, name := range options.Interfaces {
		findings = append(findings, checkInterface(name, pinDir))
	}
	if err := checkNesting(options.Interfaces); err != nil {
		findings = append(findings, Finding{Subject: "interfaces", Err: err})
	}
	if warning := FastOpenWarning(config); warning != "" {
		findings = append(findings, Finding{Subject: "TCP Fast Open", Warning: warning})
	}
	return findings
}

// PinWarning is not empty if pins in the default place would not outlast this process's mount namespace.
func PinWarning(pinDir string) string {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	parent, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if !mustMount(pinDirOrDefault(pinDir)) || err != nil || own == parent {
		return ""
	}
	return "no BPF file system is mounted, and one mounted from here may end with this process and take the guard along: " +
		"mount one on " + ownBPFFS + " beforehand"
}

// FastOpenWarning is not empty if servers may take data from a SYN, which XDP cannot verify and so does not count.
func FastOpenWarning(config Config) string {
	const serverSide = 2
	text, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_fastopen")
	if setting, _ := strconv.Atoi(strings.TrimSpace(string(text))); setting&serverSide == 0 || !config.CountsInKernel() {
		return ""
	}
	return "servers here may use TCP Fast Open, and XDP does not count a request that comes with a SYN: " +
		"leave it off on guarded ports, or set net.ipv4.tcp_fastopen to 1"
}

func checkKernel() Finding {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	finding := Finding{Subject: "kernel", Detail: "Linux " + unix.ByteSliceToString(name.Release[:])}
	var major, minor int
	if _, err := fmt.Sscanf(finding.Detail, "Linux %d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, []int{6, 1}) < 0 {
		finding.Warning = finding.Detail + " is older than 6.1, the oldest that weir supports"
	}
	return finding
}

func tryLoading(config Config) error {
	tables, err := newTables()
	if err != nil {
		return err
	}
	defer tables.close()
	loaded, err := loadProgram(config, tables)
	if err != nil {
		return err
	}
	return loaded.close()
}

func checkInterface(name, pinDir string) Finding {
	finding := Finding{Subject: "interface " + name}
	device, err := findInterface(name)
	if err != nil {
		finding.Err = err
		return finding
	}
	finding.Detail, finding.Err = fmt.Sprintf("MTU %d, free for XDP", device.MTU), checkEthernet(device)
	if device.Xdp.Attached && isPinnedIn(pinDir, device) {
		finding.Detail = fmt.Sprintf("MTU %d, guarded by weir in %s mode", device.MTU, modeOf(device))
	} else if device.Xdp.Attached {
		finding.Err = occupied(device)
	}
	return finding
}

func isPinnedIn(pinDir string, device *netlink.LinkAttrs) bool {
	path, err := namespaceFolder(pinDir)
	if err != nil {
		return false
	}
	attachments, _ := adoptAttachments(path) // pins that cannot be read cannot be adopted either
	defer closeAttachments(attachments)
	return slices.ContainsFunc(attachments, func(a *attachment) bool { return guards(a.link, device) })
}

func hasCapability(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

func checkCapabilities() error {
	var missing []string
	for name, capability := range map[string]int{"CAP_BPF": unix.CAP_BPF, "CAP_NET_ADMIN": unix.CAP_NET_ADMIN, "CAP_PERFMON": unix.CAP_PERFMON} {
		if !hasCapability(capability) && !hasCapability(unix.CAP_SYS_ADMIN) {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return fmt.Errorf("XDP needs %s: run as root, grant that (systemd: AmbientCapabilities=), or run without --interface",
		strings.Join(missing, ", "))
}

// explainLoad adds the likely remedy to the kernel's refusal of a map or a program.
func explainLoad(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; the capabilities must be the host's, not a user namespace's, and no seccomp filter may deny bpf(2)", err)
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("%w; the tables need 25 MiB, which counts against this process's memory limit", err)
	case errors.Is(err, ebpf.ErrNotSupported), errors.As(err, new(*ebpf.VerifierError)):
		return fmt.Errorf("%w; weir needs Linux 6.1 or later, built with CONFIG_DEBUG_INFO_BTF", err)
	}
	return err
}
