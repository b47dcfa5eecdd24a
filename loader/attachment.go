package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Mode is where in the receive path the program runs.
type Mode string

// The modes.
const (
	Auto    Mode = "auto"    // native if the driver can, or else generic
	Native  Mode = "native"  // in the driver
	Generic Mode = "generic" // in the stack: the same verdicts, at a higher cost
)

// ParseMode reads a mode. The empty text is Auto.
func ParseMode(text string) (Mode, error) {
	switch mode := Mode(text); mode {
	case "":
		return Auto, nil
	case Auto, Native, Generic:
		return mode, nil
	}
	return "", fmt.Errorf("XDP mode %q is none of auto, native and generic", text)
}

// ErrNoInterface means that the network namespace has no interface of that name.
var ErrNoInterface = errors.New("no such interface")

const linkPrefix = "link-"

// attachment is a pinned link between the program and an interface.
type attachment struct {
	link     link.Link
	path     string
	mode     Mode
	fallback error // why it is not native, if this process tried
}

func findInterface(name string) (*netlink.LinkAttrs, error) {
	found, err := netlink.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, fmt.Errorf("interface %s: %w in this network namespace; `ip link` lists those there are", name, ErrNoInterface)
	} else if err != nil {
		return nil, fmt.Errorf("interface %s: %w", name, err)
	}
	device := found.Attrs()
	if device.Xdp == nil {
		device.Xdp = new(netlink.LinkXdp)
	}
	return device, nil
}

func modeOf(device *netlink.LinkAttrs) Mode {
	if device.Xdp.AttachMode == nl.XDP_ATTACHED_SKB {
		return Generic
	}
	return Native
}

// checkEthernet refuses a tunnel, whose packets would all be misread and so pass.
func checkEthernet(device *netlink.LinkAttrs) error {
	if device.EncapType == "ether" || device.EncapType == "loopback" {
		return nil
	}
	return fmt.Errorf("interface %s does not carry Ethernet frames, which is all that the guard reads: "+
		"name an Ethernet interface, or run without --interface", device.Name)
}

// checkNesting refuses a bond or a bridge together with a member of it, as each packet would meet the guard twice.
func checkNesting(names []string) error {
	byIndex := map[int]*netlink.LinkAttrs{}
	for _, name := range names {
		if device, err := findInterface(name); err == nil { // attaching reports the rest
			byIndex[device.Index] = device
		}
	}
	for _, device := range byIndex {
		if master := byIndex[device.MasterIndex]; master != nil {
			return fmt.Errorf("interface %[1]s is a member of %[2]s: name only %[2]s, or only its members", device.Name, master.Name)
		}
	}
	return nil
}

func occupied(device *netlink.LinkAttrs) error {
	return fmt.Errorf("interface %[1]s already has an XDP program (id %[2]d), which weir never replaces. "+
		"If it is weir's, from another --pin-dir, run `weir unload --interface %[1]s`; "+
		"otherwise `bpftool prog show id %[2]d` tells whose it is", device.Name, device.Xdp.ProgId)
}

// attach links program to a device that has none, and pins the link in folder.
func attach(program *ebpf.Program, device *netlink.LinkAttrs, mode Mode, folder string) (*attachment, error) {
	if device.Xdp.Attached {
		return nil, occupied(device)
	}
	a := &attachment{mode: Native}
	var err error
	if mode != Generic {
		a.link, err = link.AttachXDP(link.XDPOptions{Program: program, Interface: device.Index, Flags: link.XDPDriverMode})
		a.fallback = explainNative(err, device)
	}
	switch {
	case isTaken(err):
	case mode == Native && err != nil:
		return nil, fmt.Errorf("interface %s: %w; or use --xdp-mode generic", device.Name, a.fallback)
	case mode == Generic || err != nil:
		a.mode = Generic
		a.link, err = link.AttachXDP(link.XDPOptions{Program: program, Interface: device.Index, Flags: link.XDPGenericMode})
	}
	if isTaken(err) {
		return nil, fmt.Errorf("interface %s, or a bond that it is part of, already has an XDP program, "+
			"which weir never replaces: name only the bond, or only its members", device.Name)
	} else if err != nil {
		return nil, fmt.Errorf("attach to interface %s: %w", device.Name, err)
	}
	info, err := a.link.Info()
	if err == nil {
		// Not by the interface's name, which can change, and may have a dot, which no pin's may.
		a.path = filepath.Join(folder, fmt.Sprint(linkPrefix, info.ID))
		err = a.link.Pin(a.path)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("pin the link to interface %s: %w", device.Name, err), a.link.Close())
	}
	return a, nil
}

func isTaken(err error) bool { return errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EEXIST) }

// explainNative puts a cause and a remedy to the bare errno of a driver.
func explainNative(err error, device *netlink.LinkAttrs) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("the driver lacks queues or memory for native XDP (%w): halve its channels with `ethtool -L`", err)
	case device.MTU > 1500:
		return fmt.Errorf("the driver has no native XDP, or none at MTU %d (%w): try MTU 1500", device.MTU, err)
	case errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("the driver has no native XDP (%w): name the physical interface if this is not it", err)
	}
	return fmt.Errorf("the driver refused native XDP (%w): turn off LRO with `ethtool -K`, and see `dmesg`", err)
}

func adoptAttachments(folder string) (attachments []*attachment, err error) {
	paths, err := entriesOf(folder, linkPrefix)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		pinned, err := link.LoadPinnedLink(path, nil)
		if err != nil {
			closeAttachments(attachments)
			return nil, fmt.Errorf("adopt the link %s: %w", path, err)
		}
		attachments = append(attachments, &attachment{link: pinned, path: path})
	}
	return attachments, nil
}

// closeAttachments leaves the interfaces guarded.
func closeAttachments(attachments []*attachment) {
	for _, a := range attachments {
		a.link.Close()
	}
}

// guards compares the program too, since an interface that moves to another namespace takes its link along and
// leaves its index free.
func guards(l link.Link, device *netlink.LinkAttrs) bool {
	info, err := l.Info()
	return err == nil && info.XDP() != nil && int(info.XDP().Ifindex) == device.Index && uint32(info.Program) == device.Xdp.ProgId
}

func (a *attachment) hasInterface() bool {
	info, err := a.link.Info()
	return err != nil || info.XDP() == nil || info.XDP().Ifindex != 0
}

// detach frees the interface at once; unpinning alone would do so some time later.
func (a *attachment) detach() error {
	return errors.Join(a.link.Detach(), os.Remove(a.path), a.link.Close())
}
