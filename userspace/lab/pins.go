package lab

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Pins is a BPF file system that is mounted nowhere, so that its pins go when the lab does.
type Pins struct {
	// Root can be handed to a process of another user, which may not follow Path.
	Root *os.File
}

// AddPins creates an empty BPF file system.
func (l *Lab) AddPins() (*Pins, error) {
	config, err := unix.Fsopen("bpf", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open a BPF file system, which needs root: %w", err)
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, fmt.Errorf("create a BPF file system: %w", err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount a BPF file system: %w", err)
	}
	pins := &Pins{Root: os.NewFile(uintptr(mount), "bpffs")}
	l.onClose(pins.Root.Close)
	return pins, nil
}

// Path names the file system's root for this process and for any other that runs as root.
func (p *Pins) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.Root.Fd()) }
