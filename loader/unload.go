package loader

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// addressMap is bound to each program and holds the path of its pins, so that Unload can find them from the interface.
const addressMap = "weir_pin_folder"

func leaveAddress(program *ebpf.Program, folder string) error {
	note, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: addressMap, Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(folder)), MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: []byte(folder)}},
	})
	if err != nil {
		return err
	}
	defer note.Close()
	return program.BindMap(note)
}

// readAddress returns "" for a program that is not weir's. It needs CAP_SYS_ADMIN.
func readAddress(id ebpf.ProgramID) (string, error) {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return "", err
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return "", err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		note, err := ebpf.NewMapFromID(id)
		if err != nil {
			return "", err
		}
		defer note.Close()
		if info, err := note.Info(); err == nil && info.Name == addressMap {
			folder, err := note.LookupBytes(uint32(0))
			return string(folder), err
		}
	}
	return "", nil
}

// Unload takes the guard off an interface, and removes its pins with the last one. It reports whether the interface
// was guarded. Root needs no pinDir.
func Unload(name, pinDir string) (wasGuarded bool, err error) {
	path, err := namespaceFolder(pinDirOrDefault(pinDir))
	if err != nil {
		return false, err
	}
	device, err := findInterface(name)
	if errors.Is(err, ErrNoInterface) {
		// Its link went with it, but the tables may still be pinned.
		_, cleaning := unloadFrom(path, func(link.Link) bool { return false })
		return false, errors.Join(err, cleaning)
	} else if err != nil {
		return false, err
	}
	its := func(l link.Link) bool { return guards(l, device) }
	wasGuarded, err = unloadFrom(path, its)
	switch {
	case !device.Xdp.Attached && errors.Is(err, ErrInUse):
		return false, nil
	case wasGuarded || !device.Xdp.Attached:
		return wasGuarded, err
	}

	home, reading := readAddress(ebpf.ProgramID(device.Xdp.ProgId))
	switch {
	case errors.Is(reading, unix.EPERM) && err != nil:
		return false, err
	case errors.Is(reading, unix.EPERM):
		return false, fmt.Errorf("interface %s has an XDP program that is not pinned in %s: give the agent's --pin-dir, or run as root", name, path)
	case reading != nil:
		return false, fmt.Errorf("inspect the XDP program of interface %s: %w", name, reading)
	case home == "":
		return false, fmt.Errorf("the XDP program of interface %s (id %d) is not weir's, so it stays", name, device.Xdp.ProgId)
	}
	if wasGuarded, err = unloadFrom(home, its); wasGuarded || err != nil {
		return wasGuarded, err
	}
	return true, detachUnpinned(device)
}

// UnloadAll takes the guard off every interface whose link is pinned in a guard's PinFolder.
func UnloadAll(pinFolder string) error {
	_, err := unloadFrom(pinFolder, func(link.Link) bool { return true })
	return err
}

// unloadFrom detaches the chosen links among those pinned at path.
func unloadFrom(path string, chosen func(link.Link) bool) (found bool, err error) {
	folder, err := lockFolder(path, unix.LOCK_EX|unix.LOCK_NB)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return false, nil
	case errors.Is(err, ErrInUse):
		return false, fmt.Errorf("%w, and would guard the interface again: stop it first", err)
	case err != nil:
		return false, err
	}
	attachments, err := adoptAttachments(path)
	for _, a := range attachments {
		if chosen(a.link) {
			found, err = true, errors.Join(err, a.detach())
		} else {
			a.link.Close()
		}
	}
	return found, errors.Join(err, folder.release())
}

// detachUnpinned frees a device whose pins are out of sight, as in another container's mounts.
func detachUnpinned(device *netlink.LinkAttrs) error {
	var links link.Iterator
	defer links.Close()
	for links.Next() {
		if guards(links.Link, device) {
			return links.Link.Detach()
		}
	}
	if err := links.Err(); err != nil {
		return err
	}
	return fmt.Errorf("the XDP program of interface %s changed meanwhile: try again", device.Name)
}
